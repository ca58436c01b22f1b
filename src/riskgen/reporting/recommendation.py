"""One verdict on a target's retraining: the weights to take, or none."""

import numpy as np
import pandas as pd
from pydantic import BaseModel

from riskgen.evaluation.claims import Difference, paired_differences
from riskgen.evaluation.comparison import Change, changes_by
from riskgen.reporting.records import retraining_records, right_answers
from riskgen.study import jobs


class UnderConditions(BaseModel):
    """Accuracy on changed test images, from 0 to 1."""

    before: float
    after: float
    gain: float
    low: float
    high: float


class Retrained(BaseModel):
    """The best run, and its gain on the real test images."""

    augmentation: str
    gain: float
    low: float
    high: float
    run: str = ""
    fixed: int = 0
    broke: int = 0
    by_class: dict[str, Change] = {}
    by_condition: dict[str, Change] = {}
    under_conditions: UnderConditions | None = None

    @property
    def wins(self) -> bool:
        """Better on clean images beyond noise, or under conditions with no fall on clean ones."""
        hardier = self.under_conditions is not None and self.under_conditions.low > 0
        return self.low > 0 or (hardier and self.gain >= 0)

    @property
    def total_gain(self) -> float:
        return self.gain + (self.under_conditions.gain if self.under_conditions else 0)


def recommendation(runs: list[jobs.Run], names: list[str]) -> tuple[Retrained | None, str | None]:
    """Validation images choose the run that is put to the test. Without any, all are put to it,
    with intervals that hold for all of them at once.
    """
    untouched = next(run for run in runs if run.augmentation == "untouched")
    trained = [run for run in runs if run.augmentation != "untouched"]
    if not trained or not len(before := right_answers(untouched, "test")):
        return None, None
    # Validation says nothing of conditions, so it cannot choose where those count.
    if len(right_answers(untouched, "val")) and _under_conditions(untouched).empty:
        trained = [max(trained, key=lambda run: right_answers(run, "val").sum())]
    gains = paired_differences(
        [(right_answers(run, "test")[None], before[None]) for run in trained]
    )
    found = [_retrained(*each, untouched, names) for each in zip(trained, gains, strict=True)]
    if not (changed := _under_conditions(untouched)).empty:
        _add_conditions(found, changed, [_under_conditions(run) for run in trained])
    best = max(range(len(found)), key=lambda at: (found[at].wins, found[at].total_gain))
    weights = retraining_records([trained[best]])["weights"].iloc[0]
    return found[best], weights if found[best].wins else None


def _retrained(run: jobs.Run, gain: Difference, untouched: jobs.Run, names: list[str]) -> Retrained:
    before, after = (
        pd.read_parquet(each.folder / "answers.parquet").query("split == 'test'").set_index("id")
        for each in (untouched, run)
    )
    overall = Change.of(before["right"], right := after["right"][before.index])
    return Retrained(
        augmentation=run.augmentation,
        gain=gain.mean,
        low=gain.low,
        high=gain.high,
        run=f"{run.folder.parent.name}/{run.folder.name}",
        fixed=overall.fixed,
        broke=overall.broke,
        by_class=changes_by(before["label"].map(names.__getitem__), before["right"], right),
    )


def _add_conditions(
    found: list[Retrained], before: pd.DataFrame, afters: list[pd.DataFrame]
) -> None:
    def by_image(answers: pd.DataFrame) -> np.ndarray:
        """An image's changed copies are not independent, so they count as one."""
        return answers.groupby("id")["right"].mean().to_numpy()[None]

    gains = paired_differences([(by_image(after), by_image(before)) for after in afters])
    for each, after, (gain, low, high) in zip(found, afters, gains, strict=True):
        each.by_condition = changes_by(before["condition"], before["right"], after["right"])
        each.under_conditions = UnderConditions(
            before=before["right"].mean(),
            after=after["right"].mean(),
            gain=gain,
            low=low,
            high=high,
        )


def _under_conditions(run: jobs.Run) -> pd.DataFrame:
    file = run.folder / "conditions.parquet"
    return pd.read_parquet(file) if file.exists() else pd.DataFrame()

"""One verdict on a target's retraining: the weights to take, or none."""

import pandas as pd
from pydantic import BaseModel

from riskgen.data.dataset import DatasetCard
from riskgen.evaluation.claims import Difference, paired_differences, right_by_unit
from riskgen.evaluation.comparison import Change, Comparison, changes_by
from riskgen.models.cards import ClassifierCard
from riskgen.runtime.recommended import keep_recommended
from riskgen.steps import jobs
from riskgen.steps.report.records import class_names, read_answers, retraining_records


class UnderConditions(BaseModel):
    """The accuracy on changed test images goes from `before` to `after`, between 0 and 1."""

    before: float
    after: float
    gain: float
    low: float
    high: float


class Retrained(BaseModel):
    """This holds the best run, and its gain on the real test images."""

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
    # These name classes, or the test images as a whole, as a `Comparison` does.
    lost: list[str] = []
    worse: list[str] = []
    unconfirmed: list[str] = []
    costs_rare_classes: bool = False
    forgets: bool = False  # the target has more classes than the study, and was taught against them

    @property
    def gains(self) -> bool:
        """Tell whether the run gains beyond noise.

        It may do so on clean images, or under conditions at no cost to those.
        """
        hardier = self.under_conditions is not None and self.under_conditions.low > 0
        return self.low > 0 or (hardier and self.gain >= 0)

    @property
    def harms(self) -> bool:
        return bool(self.worse or self.unconfirmed or self.costs_rare_classes or self.forgets)

    @property
    def wins(self) -> bool:
        return self.gains and not self.harms

    @classmethod
    def of(cls, augmentation: str, gain: Difference, found: Comparison) -> "Retrained":
        return cls(
            augmentation=augmentation,
            gain=gain.mean,
            low=gain.low,
            high=gain.high,
            fixed=found.overall.fixed,
            broke=found.overall.broke,
            by_class=found.by_class,
            lost=found.losers,
            worse=found.worse,
            unconfirmed=found.unconfirmed,
            costs_rare_classes=found.costs_rare_classes,
        )

    @property
    def total_gain(self) -> float:
        return self.gain + (self.under_conditions.gain if self.under_conditions else 0)


def recommendation(
    runs: list[jobs.Run], card: ClassifierCard, data: DatasetCard
) -> tuple[Retrained | None, str | None]:
    """Return the best run, and the path of its weights if they are recommended.

    Validation images choose the run that is put to the test. Without any, all are put to it, with
    intervals that hold for all of them at once.
    """
    untouched = next(run for run in runs if run.augmentation == "untouched")
    trained = [run for run in runs if run.augmentation != "untouched"]
    if not trained or (before := read_answers(untouched, "test")).empty:
        return None, None
    changed = _under_conditions(untouched)
    # Validation says nothing of conditions, so it cannot choose where those count.
    if len(validation := read_answers(untouched, "val")) and changed.empty:

        def merit(run: jobs.Run) -> tuple[bool, int]:
            found = Comparison.of(validation, read_answers(run, "val"), class_names(data))
            return found.passes and not found.costs_rare_classes, found.overall.after

        trained = [max(trained, key=merit)]
    afters = [read_answers(run, "test") for run in trained]
    found = []
    for run, after, gain in zip(trained, afters, _gains(before, afters), strict=True):
        each = Retrained.of(run.augmentation, gain, Comparison.of(before, after, class_names(data)))
        each.run = f"{run.folder.parent.name}/{run.folder.name}"
        each.forgets = _has_other_classes(card, data)
        found.append(each)
    if not changed.empty:
        _add_conditions(found, changed, [*map(_under_conditions, trained)])
    best = max(range(len(found)), key=lambda at: (found[at].wins, found[at].total_gain))
    if not found[best].wins:
        return found[best], None
    root = trained[best].folder.parents[1]
    weights = root / retraining_records([trained[best]])["weights"].iloc[0]
    return found[best], keep_recommended(weights, root).relative_to(root).as_posix()


def _has_other_classes(card: ClassifierCard, data: DatasetCard) -> bool:
    columns = card.conventions.columns or range(len(card.class_names))
    return not card.trained_here and sum(each >= 0 for each in columns) > len(data.labels)


def _gains(before: pd.DataFrame, afters: list[pd.DataFrame]) -> list[Difference]:
    untouched = right_by_unit(before)[None]
    pairs = [(right_by_unit(after)[None], untouched) for after in afters]
    return paired_differences(pairs, before["unit"])


def _add_conditions(
    found: list[Retrained], before: pd.DataFrame, afters: list[pd.DataFrame]
) -> None:
    gains = _gains(before, afters)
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

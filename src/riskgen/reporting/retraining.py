"""What retraining gained, over paired seeds."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from riskgen.evaluation.intervals import mean_interval
from riskgen.reporting.records import retraining_records
from riskgen.reporting.table import Entry, Table, over_seeds
from riskgen.study import jobs
from riskgen.study.config import OTHER_ARMS


class Gain(NamedTuple):
    """Of one arm on one split, in points, against the original with the same seeds."""

    target: str
    arm: str
    split: str
    added: int
    accuracies: list[float]
    mean: float
    interval: tuple[float, float] | None

    @property
    def verdict(self) -> str:
        if not self.added and self.arm not in OTHER_ARMS:
            return "no image was kept"
        if self.interval is None:
            return "one seed, so no interval"
        low, high = self.interval
        return "a gain" if low > 0 else "a loss" if high < 0 else "within noise"


def gains(runs: list[jobs.Run]) -> Iterator[Gain]:
    """For the runs of one experiment."""
    records = retraining_records(runs).assign(accuracy=lambda rows: 100 * rows["accuracy"])
    original = records[records["augmentation"] == "original"]
    records = records.merge(original, on=["target", "seed", "split"], suffixes=("", "_original"))
    for key, rows in records.groupby(["target", "augmentation", "split"], sort=False):
        paired = (rows["accuracy"] - rows["accuracy_original"]).tolist()
        target, arm, split = map(str, key)
        added, accuracies = int(rows["added"].max()), rows["accuracy"].tolist()
        mean, interval = float(np.mean(paired)), mean_interval(paired)
        yield Gain(target, arm, split, added, accuracies, mean, interval)


def retraining_table(runs: list[jobs.Run]) -> Table:
    found = {(each.target, each.arm, each.split): each for each in gains(runs)}
    rows = list(dict.fromkeys(key[:2] for key in found))
    splits = sorted({key[2] for key in found}, key=lambda split: (split != "test", split))
    entries = []
    for row in rows:
        own = [found[*row, split] for split in splits]
        cells = [cell for each in own for cell in (over_seeds(each.accuracies), _entry(each))]
        entries.append([Entry(text=str(own[0].added)), *cells])
    columns = [(split, each) for split in splits for each in ("Accuracy, %", "Gain")]
    note = (
        f"Mean ± standard deviation over {len({run.seed for run in runs})} seeds. A gain is "
        "against the original with the same seed, with its 95% interval over seeds. All arms take "
        "the same steps."
    )
    return Table(
        section="retraining",
        stub=["Target", "Augmentation"],
        rows=rows,
        columns=[("Added images",), *columns],
        entries=entries,
        notes=[note],
    )


def _entry(gain: Gain) -> Entry:
    if gain.arm == "original":
        return Entry(text="-")
    bounds = "{:+.2f} to {:+.2f}: ".format(*gain.interval) if gain.interval else ""
    return Entry(text=f"{gain.mean:+.2f}", detail=bounds + gain.verdict, value=gain.mean)

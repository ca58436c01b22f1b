"""What retraining gained over the target as it came, and what a method adds over its control."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from riskgen.evaluation.claims import Difference, paired_differences, right_by_unit
from riskgen.steps import jobs
from riskgen.steps.report.records import read_accuracy, read_answers
from riskgen.steps.report.table import Entry, Table, over_seeds


class Gain(NamedTuple):
    """A gain is what retraining achieved for one arm on one split."""

    target: str
    arm: str
    split: str
    added: int
    accuracies: list[float]  # in percent, by seed
    overall: Difference | None  # against the untouched target
    adds_made_images: bool = False
    control: str | None = None
    over_control: Difference | None = None
    baseline: str | None = None  # the arm that is the same but for the added images
    over_baseline: Difference | None = None

    def verdict(self, difference: Difference) -> str:
        if self.adds_made_images and not self.added:
            return "no image was kept"
        found = (
            "a gain" if difference.low > 0 else "a loss" if difference.high < 0 else "within noise"
        )
        return found if len(self.accuracies) > 1 else f"{found} with this one seed"


def gains(runs: list[jobs.Run]) -> Iterator[Gain]:
    """Yield the gain of each arm on each split, for the runs of one experiment."""
    for target in dict.fromkeys(run.target for run in runs):
        arms = defaultdict(list)
        for run in (run for run in runs if run.target == target):
            arms[run.augmentation].append(run)
        for split in read_accuracy(arms["untouched"][0].folder)["split"]:
            yield from _gains_on(split, arms)


def _gains_on(split: str, arms: dict[str, list[jobs.Run]]) -> Iterator[Gain]:
    right = {
        arm: np.stack([right_by_unit(read_answers(run, split)) for run in own])
        for arm, own in arms.items()
    }

    units = read_answers(arms["untouched"][0], split)["unit"]

    def compared(rivals: dict[str, str]) -> dict[str, Difference]:
        pairs = [(right[arm], right[rival]) for arm, rival in rivals.items()]
        found = paired_differences(pairs, units)
        return dict(zip(rivals, found, strict=True))

    overall = compared({arm: "untouched" for arm in arms if arm != "untouched"})
    beyond = compared({arm: own[0].control for arm, own in arms.items() if own[0].control})
    alone = compared({arm: own[0].baseline for arm, own in arms.items() if own[0].baseline})
    for arm, (first, *_) in arms.items():
        added, accuracies = (
            int(read_accuracy(first.folder)["added"][0]),
            [*100 * right[arm].sum(1) / len(units)],
        )
        yield Gain(
            first.target,
            arm,
            split,
            added,
            accuracies,
            overall.get(arm),
            first.adds_made_images,
            first.control,
            beyond.get(arm),
            first.baseline,
            alone.get(arm),
        )


def retraining_table(runs: list[jobs.Run]) -> Table:
    found = {(each.target, each.arm, each.split): each for each in gains(runs)}
    rows = list(dict.fromkeys(key[:2] for key in found))
    splits = sorted({key[2] for key in found}, key=lambda split: (split != "test", split))
    differences = {"Gain": "overall", "Over no added images": "over_baseline"}
    if not any(run.baseline for run in runs):
        del differences["Over no added images"]
    differences["Over its control"] = "over_control"
    entries = []
    for row in rows:
        own = [found[*row, split] for split in splits]
        cells = (cell for each in own for cell in _cells(each, differences.values()))
        entries.append([Entry(text=str(own[0].added)), *cells])
    headings = ("Accuracy, %", *differences)
    note = (
        f"Mean ± standard deviation over {len({run.seed for run in runs})} seeds. A gain is "
        "against the untouched target, image by image. Its interval covers both the seeds and the "
        "choice of test images, and holds at 95% for all of a target's arms at once. All trained "
        "arms take the same steps."
    )
    return Table(
        section="retraining",
        stub=["Target", "Augmentation"],
        rows=rows,
        columns=[("Added images",), *((split, each) for split in splits for each in headings)],
        entries=entries,
        notes=[note],
    )


def _cells(gain: Gain, differences: Iterable[str]) -> list[Entry]:
    def entry(difference: Difference | None) -> Entry:
        if difference is None:
            return Entry(text="-")
        mean, low, high = (100 * each for each in difference)
        detail = f"{low:+.2f} to {high:+.2f}: {gain.verdict(difference)}"
        return Entry(text=f"{mean:+.2f}", detail=detail, value=mean)

    accuracies = gain.accuracies[:1] if gain.arm == "untouched" else gain.accuracies
    return [over_seeds(accuracies), *(entry(getattr(gain, name)) for name in differences)]

"""How one model fares as the light, the focus and the like get worse."""

from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd

from riskgen.evaluation.survival import ALL_CLASSES, CHANGED, KEYS, SURVIVES, UNKNOWN
from riskgen.steps import jobs
from riskgen.steps.report.page.catalogue import FACT
from riskgen.steps.report.page.image_sets import ImageSet, Need, Selection, View, named, where
from riskgen.steps.report.page.pictures import heat_text
from riskgen.steps.report.page.real import Real

MODERATE = 3  # the severity at which conditions are compared
MOST_CLASSES = 20
DOUBTS = {
    CHANGED: "This change turns images of this class into ones of another",
    UNKNOWN: "The judge cannot tell whether the label survives this change",
}


class Cell(NamedTuple):
    broken: Selection  # by this severity
    fate: str  # of the label


class Grid(NamedTuple):
    """A grid is about the images of one class, or of all, that the model had right."""

    name: str
    images: int
    cells: dict[str, list[Cell]]  # by condition, then severity


def described_change(rows: pd.DataFrame) -> pd.Series:
    """Describe each row's severity and condition, or give "" where nothing was changed."""
    severity = "severity " + rows["severity"].astype(str)
    return (severity + ": " + rows["condition"]).where(rows["severity"] > 0, "")


class Sweep:
    def __init__(self, sweep: jobs.Sweep, real: Real) -> None:
        self.title, self._folder, self._real = sweep.experiment, sweep.folder, real
        answers = pd.read_parquet(sweep.folder / "answers.parquet")
        sources = answers.drop_duplicates("source_id")
        self._right = sources["label"][sources["source_prediction"] == sources["label"]]
        self.severities = sorted(set(answers["severity"].tolist()))
        self.moderate = min(MODERATE, self.severities[-1])
        self._breaks = breaks = pd.read_parquet(sweep.folder / "breaks.parquet").reset_index(
            drop=True
        )
        survival = pd.read_parquet(sweep.folder / "survival.parquet")
        self.judged = len(survival) > 0
        self._fates = survival.set_index(KEYS)["fate"].to_dict()
        changed = survival[(survival["fate"] == CHANGED) & (survival["label"] != ALL_CLASSES)]
        # The conditions that turn images into ones of another class, with the classes that turn.
        self.changes = {
            str(name): [real.names[label] for label in own.unique()]
            for name, own in changed.groupby("condition")["label"]
        }
        fair = breaks["fate"] != CHANGED
        mildest = -breaks["severity"]
        self.images = ImageSet(
            id=f"conditions/{sweep.experiment}/{sweep.method}/{sweep.target}",
            title=f"Under changed conditions, {sweep.target} ({sweep.experiment}: {sweep.method})",
            kind=None,
            model=sweep.target,
            names=real.names,
            data=real.data,
            rows=breaks[["label", "condition", "severity"]].assign(answer=breaks["prediction"]),
            views={
                "fair": View(
                    "Breaks, without those whose label has changed" if self.changes else "Breaks",
                    where(fair, mildest),
                    Need.SOON,
                    "Each is the mildest change of its kind that makes the model wrong.",
                ),
                "all": View("All breaks", where(breaks["severity"] > 0, mildest)),
            },
            describe=self._describe,
        )
        found = {
            each: self.images.select("fair", self.moderate, condition=each)
            for each in answers["condition"].unique()
        }
        # The conditions from the worst, each with what it breaks by a moderate severity.
        self.ranking = dict(sorted(found.items(), key=lambda item: -item[1].count))

    @cached_property
    def grids(self) -> list[Grid]:
        """Return the grid of all classes, then one for each, from the class that breaks most."""
        sizes = self._right.value_counts()
        fair = self._breaks[self._breaks["fate"] != CHANGED]
        rates = (fair["label"].value_counts().reindex(sizes.index).fillna(0) / sizes).sort_index()
        return [self._grid("All classes", len(self._right))] + [
            self._grid(self._real.names[k], sizes[k], label=k)
            for k in rates.sort_values(ascending=False, kind="stable").index[:MOST_CLASSES]
        ]

    def unverified(self, condition: str) -> bool:
        """Tell whether the judge cannot vouch for most images that a moderate change breaks."""
        own = self._breaks.query("condition == @condition and severity <= @self.moderate")
        return self.judged and (own["fate"] == UNKNOWN).sum() > (own["fate"] == SURVIVES).sum()

    def _grid(self, name: str, images: int, **equal: int) -> Grid:
        def cell(condition: str, severity: int) -> Cell:
            key = (condition, severity, equal.get("label", ALL_CLASSES))
            fate = self._fates.get(key, UNKNOWN) if self.judged else SURVIVES
            # Only a class's own grid shows the images whose label has changed.
            view = "all" if equal and fate == CHANGED else "fair"
            fate = fate if equal else fate.replace(CHANGED, UNKNOWN)
            return Cell(self.images.select(view, severity, condition=condition, **equal), fate)

        cells = {name: [cell(name, each) for each in self.severities] for name in self.ranking}
        return Grid(name, images, cells)

    def _describe(self, at: np.ndarray) -> pd.DataFrame:
        rows, names = self._breaks.iloc[at], self._real.names
        change = described_change(rows)
        doubt = rows["fate"].map(lambda fate: DOUBTS.get(fate, "") if self.judged else "")
        file = self._folder / "gradcam.npy"
        maps = np.load(file) if file.exists() else []  # of the first rows
        facts = {f"{self._real.name} says": named(rows["prediction"], names), "Change": change}
        return rows.assign(
            name=rows["source_id"],
            note=change,
            source_answer=rows["source_prediction"],
            heat=[heat_text(maps[each]) if each < len(maps) else "" for each in at],
            **{FACT + heading: values for heading, values in (facts | {"Mind": doubt}).items()},
        )

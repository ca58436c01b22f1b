"""How one model fares as the light, the focus and the like get worse."""

from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd

from riskgen.reporting.page.catalogue import FACT
from riskgen.reporting.page.image_sets import ImageSet, Need, Selection, View, named, where
from riskgen.reporting.page.pictures import heat_text
from riskgen.reporting.page.real import Real
from riskgen.study import jobs

MODERATE = 3  # the severity at which conditions are compared
MOST_CLASSES = 20


class Cell(NamedTuple):
    broken: Selection  # by this severity
    survives: bool


class Grid(NamedTuple):
    """Of the images of one class, or of all, that the model had right."""

    name: str
    images: int
    cells: dict[str, list[Cell]]  # by condition, then severity


def described_change(rows: pd.DataFrame) -> pd.Series:
    """Empty where nothing was changed."""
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
        lost = survival[~survival["survives"].astype(bool)] if self.judged else answers[:0]
        self._lost = set(zip(lost["condition"], lost["severity"], strict=True))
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
                    "Breaks where the label survives" if self.judged else "Breaks",
                    where(breaks["survives"], mildest),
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
        """For all classes, then for each from the one that breaks most."""
        sizes = self._right.value_counts()
        fair = self._breaks[self._breaks["survives"].astype(bool)]
        rates = (fair["label"].value_counts().reindex(sizes.index).fillna(0) / sizes).sort_index()
        return [self._grid("All classes", len(self._right))] + [
            self._grid(self._real.names[k], sizes[k], label=k)
            for k in rates.sort_values(ascending=False, kind="stable").index[:MOST_CLASSES]
        ]

    def _grid(self, name: str, images: int, **equal: object) -> Grid:
        cells = {
            condition: [
                Cell(
                    self.images.select("all", severity, condition=condition, **equal),
                    (condition, severity) not in self._lost,
                )
                for severity in self.severities
            ]
            for condition in self.ranking
        }
        return Grid(name, images, cells)

    def _describe(self, at: np.ndarray) -> pd.DataFrame:
        rows, names = self._breaks.iloc[at], self._real.names
        change = described_change(rows)
        doubt = rows["survives"].map({True: "", False: "Too strong for the label to survive"})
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

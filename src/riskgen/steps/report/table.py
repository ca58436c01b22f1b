"""A table, and how a figure is written into it."""

import itertools

import numpy as np
from pydantic import BaseModel

from riskgen.evaluation.measures import Statistic

DECIMALS = {"seconds": 3, "kid": 4, "psnr": 2, "distance": 2, "confusion": 2}
Labels = tuple[str, ...]


class Entry(BaseModel):
    text: str
    detail: str = ""
    value: float | None = None
    poor: bool = False  # which the report marks

    def __str__(self) -> str:
        return f"{self.text} ({self.detail})" if self.detail else self.text


class Table(BaseModel):
    name: str = ""
    title: str = ""
    section: str = "tables"  # of the report
    stub: list[str]
    rows: list[Labels]
    columns: list[Labels]
    entries: list[list[Entry]]
    notes: list[str] = []

    def header_rows(self) -> list[list[tuple[str, int]]]:
        """Return each level of the column headings: its labels and how many columns each spans."""
        depth = max(map(len, self.columns))
        columns = [[""] * (depth - len(labels)) + list(labels) for labels in self.columns]
        return [
            [
                (key[-1], len(list(same)))
                for key, same in itertools.groupby(c[: level + 1] for c in columns)
            ]
            if level < depth - 1
            else [(each[-1], 1) for each in columns]
            for level in range(depth)
        ]

    def grid(self) -> list[list[str]]:
        body = [
            padded(labels, len(self.stub)) + [str(entry) for entry in row]
            for labels, row in zip(self.rows, self.entries, strict=True)
        ]
        return [[*self.stub, *(" / ".join(labels) for labels in self.columns)], *body]


def padded(labels: Labels, depth: int) -> list[str]:
    return [*labels, *["-"] * (depth - len(labels))]


def entry_of(statistic: Statistic, detailed: bool = True) -> Entry:
    if statistic.value is None:
        return Entry(text=statistic.note)
    text = f"{statistic.value:.{DECIMALS.get(statistic.measure, 1)}f}"
    detail = statistic.note
    detailed = detailed or statistic.measure in ("psnr", "distance")
    if statistic.hits is not None:
        detail = f"{statistic.hits}/{statistic.total}; {statistic.low:.1f} to {statistic.high:.1f}"
    return Entry(text=text, detail=detail if detailed else "", value=statistic.value)


def over_seeds(values: list[float]) -> Entry:
    if np.isnan(mean := float(np.mean(values))):
        return Entry(text="no unseen domain")
    spread = f" ± {np.std(values, ddof=1):.1f}" if len(values) > 1 else ""
    return Entry(text=f"{mean:.1f}{spread}", value=mean)

"""Reads the figures that a paper printed, which are found by the labels of their row and column."""

import csv
from pathlib import Path

from riskgen.steps.report.table import Labels

Published = dict[str, dict[str, str]]


def read_published(file: Path) -> Published:
    with file.open(encoding="utf-8", newline="") as stream:
        return {row.pop("row"): row for row in csv.DictReader(stream)}


def published_text(published: Published, row: Labels, column: Labels) -> str | None:
    return published.get(" / ".join(row), {}).get(" / ".join(column))


def published_value(published: Published, row: Labels, column: Labels) -> float | None:
    text = published_text(published, row, column)
    return float(text.split("±")[0]) if text else None

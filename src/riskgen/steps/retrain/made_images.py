"""Chooses which of a method's images an arm trains on."""

from pathlib import Path

import pandas as pd
from pydantic import BaseModel


class Additions(BaseModel):
    """Additions name the images that one round adds to one arm."""

    offers: list[tuple[Path, str]]  # each arm's metrics, and the target that they are for
    arm: int
    keep: str
    most: int | None


def chosen_images(additions: Additions) -> pd.DataFrame:
    """Take as many as the arm with the fewest has, so that all that have any add equally many."""
    offered = [_candidates(*offer, additions.keep) for offer in additions.offers]
    count = min((len(rows) for rows in offered if len(rows)), default=0)
    return offered[additions.arm][:count][: additions.most]


def _candidates(measures: Path, target: str, keep: str) -> pd.DataFrame:
    """List lasting failures, other errors, then the rest. Within each, categories take turns."""
    rows = pd.read_parquet(measures / "records.parquet")
    rows = rows[rows["classifier"] == target]
    if keep == "lasting":
        rows = rows[rows["lasting"].fillna(False)]
    if keep != "all":
        rows = rows[rows["kept"].fillna(False) & (rows["copy_of"] == "")]
    rows = rows.assign(right=rows["prediction"] == rows["label"], fleeting=~rows["stays_wrong"])
    return rows.sort_values(["right", "fleeting", "position", "label"])[["file", "label", "sha256"]]

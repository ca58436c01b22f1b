"""Chooses which of a method's images an arm trains on."""

from pathlib import Path

import pandas as pd
from pydantic import BaseModel


class Additions(BaseModel):
    """Additions name the images that one round adds to one arm."""

    offers: list[tuple[Path, str]]  # each arm's images, and the target that they are for
    arm: int
    keep: str | None  # which of the report's images; None where they were made for training
    most: int | None


def chosen_images(additions: Additions) -> pd.DataFrame:
    """Take as many as the arm with the fewest has, so that all that have any add equally many."""
    offered = [_candidates(*offer, additions.keep) for offer in additions.offers]
    count = min((len(rows) for rows in offered if len(rows)), default=0)
    return offered[additions.arm][:count][: additions.most]


def _candidates(offer: Path, target: str, keep: str | None) -> pd.DataFrame:
    """List an arm's images, the most wanted first.

    Of the report's, those are lasting failures and then other errors. The categories take turns.
    """
    if keep is None:
        return pd.read_parquet(offer).drop(columns="position")
    rows = pd.read_parquet(offer / "records.parquet")
    rows = rows[rows["classifier"] == target]
    if keep == "lasting":
        rows = rows[rows["lasting"].fillna(False)]
    if keep != "all":
        rows = rows[rows["kept"].fillna(False) & (rows["copy_of"] == "")]
    rows = rows.assign(right=rows["prediction"] == rows["label"], fleeting=~rows["stays_wrong"])
    return rows.sort_values(["right", "fleeting", "position", "label"])[["file", "label", "sha256"]]

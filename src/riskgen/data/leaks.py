"""Keeps repeated pictures from standing on both sides of a split, and lists each pair."""

import numpy as np
import pandas as pd
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from riskgen.errors import UserError, some
from riskgen.study.datasets import DatasetSpec

# Of two copies of an image, the one that measures is kept.
KEEP_FIRST = {"test": 0, "unseen": 0, "val": 1, "train": 2, "": 3}
COLUMNS = ["file", "split", "twin", "twin_split", "likeness", "outcome"]


def without_copies(table: pd.DataFrame, spec: DatasetSpec) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The table with one of each set of identical pictures, and the pairs."""
    copies = table[table.duplicated("digest", keep=False)]
    copies = copies.assign(order=copies["split"].map(KEEP_FIRST)).sort_values(["order", "id"])
    torn = copies.groupby("digest")["label"].transform("nunique") > 1
    if torn.any() and spec.duplicates == "stop":
        sets = copies[torn].groupby("digest")["id"].agg(" = ".join)
        raise UserError(
            f"{spec.path}: the same picture is in two classes: {some(sets, 20)}. Remove the "
            "copies, or set `duplicates: drop` to leave them out."
        )
    repeat = copies.duplicated("digest")
    firsts = copies[~repeat].set_index("digest").loc[copies["digest"][repeat]]
    outcomes = np.where(torn[repeat], "both left out: two labels", "twin left out")
    pairs = listed_pairs(firsts, copies[repeat], "identical", outcomes)
    return table.drop(copies.index[repeat | torn]), pairs


def families(pairs: np.ndarray, count: int) -> np.ndarray:
    """A number for each of `count` rows, shared by those that the pairs link."""
    links = coo_array((np.ones(len(pairs)), tuple(pairs.T)), shape=(count, count))
    return connected_components(links, directed=False)[1]


def twins_on_one_side(
    table: pd.DataFrame, given: "pd.Series[str]", pairs: np.ndarray
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Twins that riskgen divided rejoin. Of those that the user did, the one that measures stays.

    `given` is each image's split as the user had it.
    """
    family = pd.Series(families(pairs, len(table)), table.index)
    table[["split", "fitting"]] = table.groupby([family, given])[["split", "fitting"]].transform(
        "first"
    )
    order = table["split"].map(KEEP_FIRST)
    leaks = order > order.groupby(family).transform("min")

    # The one that is left out stands second.
    pairs = np.where(leaks.to_numpy()[pairs[:, :1]], pairs[:, ::-1], pairs)
    out = leaks.to_numpy()[pairs].sum(1)
    outcomes = np.array(["kept together", "twin left out", "both left out"])[out]
    return table[~leaks], listed_pairs(
        table.iloc[pairs[:, 0]], table.iloc[pairs[:, 1]], "near", outcomes
    )


def listed_pairs(
    first: pd.DataFrame, second: pd.DataFrame, likeness: str, outcomes: np.ndarray | str
) -> pd.DataFrame:
    sides = [side[column].to_numpy() for side in (first, second) for column in ("id", "split")]
    return pd.DataFrame(dict(zip(COLUMNS, [*sides, likeness, outcomes], strict=True)))

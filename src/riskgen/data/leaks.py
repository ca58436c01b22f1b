"""Keeps related images from standing on both sides of a split, and lists each pair."""

from collections.abc import Collection

import numpy as np
import pandas as pd

from riskgen.data.dataset import SPLIT_ORDER, UNLABELLED
from riskgen.data.names import GROUP
from riskgen.data.twins import ENDS, families
from riskgen.errors import UserError, some
from riskgen.study.datasets import DatasetSpec

TWINS_FILE = "twins.csv"
IDENTICAL, INDIRECT = "identical", "through another"
TWO_LABELS = "both left out: two labels"
SEEN = ["train", "val"]
# Related images are left out of a split only if their class keeps this much of it.
LEAST_KEPT = 0.25
MOST_LISTED_IN_FULL = 8


def without_copies(
    table: pd.DataFrame, spec: DatasetSpec, settled: Collection[str]
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Keep one of each set of identical pictures, and list the pairs.

    A picture in two classes is left out, unless its hash is among those that a verdict `settled`.
    The column `seen` marks a picture of which the user had a copy in train or val as well.
    """
    copies = table[table.duplicated("digest", keep=False)]
    copies = copies.assign(order=copies["split"].map(SPLIT_ORDER)).sort_values(["order", "id"])
    torn = copies.groupby("digest")["label"].transform("nunique") > 1
    torn &= ~copies["sha256"].isin(settled)
    if torn.any() and spec.duplicates == "stop":
        sets = copies[torn].groupby("digest")["id"].agg(" = ".join)
        raise UserError(
            f"{spec.path}: the same picture is in two classes: {some(sets, 20)}. Remove the "
            "copies, or set `duplicates: drop` to leave them out."
        )
    repeat = copies.duplicated("digest")
    firsts = copies[~repeat].set_index("digest").loc[copies["digest"][repeat]]
    outcomes = np.where(torn[repeat], TWO_LABELS, "twin left out")
    pairs = listed_pairs(firsts, copies[repeat], IDENTICAL, outcomes)
    elsewhere = copies["split"] != copies.groupby("digest")["split"].transform("first")
    seen = table["digest"].isin(copies["digest"][elsewhere & copies["split"].isin(SEEN)])
    return table.assign(seen=seen).drop(copies.index[repeat | torn]), pairs


def related_test_images(table: pd.DataFrame) -> "pd.Series[bool]":
    """Mark the test images of a unit that the user's own splits, or riskgen, trained on."""
    test = table["split"] == "test"
    seen = table["seen"] | table["trained"] | (table["given"].isin(SEEN) & ~test)
    return test & table["unit"].isin(table["unit"][seen])


def leaking(table: pd.DataFrame, notes: list[str]) -> "pd.Series[bool]":
    """Mark the images to leave out, because their unit also measures what they would train.

    Those that riskgen has trained on stay, so that its weights do. Their test images are `related`.
    """
    order = table["split"].map(SPLIT_ORDER)
    leaks = (order > order.groupby(table["unit"]).transform("min")) & ~table["trained"]
    needed = leaks & (
        leaks.groupby([table["split"], table["label"]]).transform("mean") > 1 - LEAST_KEPT
    )
    if (out := leaks & ~needed).any():
        notes.append(
            f"{out.sum()} training or validation images are left out, because they are related to "
            "images that measure the model."
        )
    if needed.any():
        notes.append(
            f"{needed.sum()} training or validation images are related to images that measure the "
            "model, but their classes have too few others. They stay, so whatever riskgen trains "
            "on them will look better than it is."
        )
    return out


def pairs_of_units(table: pd.DataFrame, links: pd.DataFrame, out: np.ndarray) -> pd.DataFrame:
    """List each pair of a small unit, and the links of a large one. `out` marks the left out.

    The user's own table lists its groups, so those come only where they lie across splits.
    """
    across = table.groupby("unit")["split"].transform("nunique").to_numpy() > 1
    links = links[(links["likeness"] != GROUP) | across[links["first"]]]
    family = families(links[ENDS].to_numpy(), len(table))
    small = pd.DataFrame({"row": np.arange(len(table)), "family": family})
    small = small[np.isin(np.bincount(family)[family], range(3, MOST_LISTED_IN_FULL + 1))]
    every = small.merge(small, on="family").query("row_x < row_y")
    every = pd.DataFrame({"first": every["row_x"], "second": every["row_y"], "likeness": INDIRECT})
    links = pd.concat([links, every]).drop_duplicates(ENDS)
    # The one that measures stands first, and the one that is left out second.
    ends, order = links[ENDS].to_numpy(), table["split"].map(SPLIT_ORDER).to_numpy() + 10 * out
    ends = np.where(np.diff(order[ends]) < 0, ends[:, ::-1], ends)
    outcomes = np.array(["kept together", "twin left out", "both left out"], object)[
        out[ends].sum(1)
    ]
    outcomes[~out[ends].any(1) & (np.diff(order[ends])[:, 0] != 0)] = "kept across splits"
    first, second = table.iloc[ends[:, 0]], table.iloc[ends[:, 1]]
    return listed_pairs(first, second, links["likeness"].to_numpy(), outcomes)


def listed_pairs(
    first: pd.DataFrame, second: pd.DataFrame, likeness: np.ndarray | str, outcome: np.ndarray | str
) -> pd.DataFrame:
    columns = {"file": first["id"], "split": first["split"]}
    columns |= {"twin": second["id"], "twin_split": second["split"]}
    labels = {"label": first["label"], "twin_label": second["label"], "sha256": first["sha256"]}
    pairs = pd.DataFrame({name: each.to_numpy() for name, each in columns.items()})
    pairs = pairs.assign(likeness=likeness, outcome=outcome)
    return pairs.assign(**{name: each.to_numpy() for name, each in labels.items()})


def about_pairs(pairs: pd.DataFrame, table: pd.DataFrame, name: str) -> list[str]:
    notes, place = [], f"work/data/{name}/{TWINS_FILE}"
    if related := table["related"].sum():
        notes.append(
            f"{related} of {(table['split'] == 'test').sum()} test images have a copy, or another "
            "image of their clip, patient or item, among the training or validation images. The "
            "accuracy on them is too high for a model that was trained on those."
        )
    if len(torn := pairs[pairs["outcome"] == TWO_LABELS].drop_duplicates("sha256")):
        notes.append(
            f"Pictures that are in two classes: {len(torn)}. They are left out until you remove "
            f"the wrong copy or give a verdict: {some(torn['file'] + ' = ' + torn['twin'], 5)}."
        )
    unlabelled = pairs["twin_split"] == UNLABELLED
    if count := (~unlabelled).sum():
        notes.append(
            f"Pairs of related images: {count}. {place} lists them and says which were left out."
        )
    if count := pairs["twin"][unlabelled & pairs["outcome"].str.endswith("left out")].nunique():
        notes.append(
            f"Unlabelled images that repeat another, or are related to a test or validation image: "
            f"{count}. They are left out; {place} lists them."
        )
    return notes

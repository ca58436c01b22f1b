"""A folder of images without labels, kept clear of the labelled ones."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd

from riskgen.data.dataset import SPLIT_ORDER, UNLABELLED
from riskgen.data.leaks import IDENTICAL, INDIRECT, listed_pairs
from riskgen.data.listing import MASK, Entry, composed, images_below
from riskgen.data.masks import masks_among
from riskgen.data.units import NEAR, Links, unit_names
from riskgen.errors import UserError


def unlabelled_entries(folder: Path | None, left_out: dict[str, str]) -> Iterator[Entry]:
    if folder is None:
        return
    if not folder.is_dir():
        raise UserError(f"`unlabelled`: {folder} is not a folder (paths start from {Path.cwd()}).")
    files = list(images_below(folder))
    masks = masks_among(files, folder)
    for file in files:
        name = composed((folder.name / file.relative_to(folder)).as_posix())
        if file in masks:
            left_out[name] = MASK
        else:
            yield Entry(name, "", file, UNLABELLED)


def new_pictures(
    unlabelled: pd.DataFrame, labelled: pd.DataFrame
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Keep the unlabelled images that are identical to no other image, and list the pairs."""
    rows = unlabelled.sort_values("id", ignore_index=True)
    copy = rows["digest"].isin(labelled["digest"]) | rows.duplicated("digest")
    firsts = pd.concat([labelled, rows[~copy]]).drop_duplicates("digest").set_index("digest")
    firsts = firsts.loc[rows["digest"][copy]]
    return rows[~copy], listed_pairs(firsts, rows[copy], IDENTICAL, "twin left out")


def unrelated(
    unlabelled: pd.DataFrame, labelled: pd.DataFrame, links: Links
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Leave out twins of labelled images and all of a held-out unit, and list the pairs.

    The rest get their `unit`, which may be one of the training images'.
    """
    rows, count = pd.concat([labelled, unlabelled], ignore_index=True), len(labelled)
    # Among the unlabelled alone, so that one in two labelled units does not join those.
    inner = links.unlabelled[links.unlabelled["first"] >= count]
    rows["family"] = unit_names(rows.assign(group=""), inner)
    order = rows["split"].map(SPLIT_ORDER)
    rows["order"] = order.groupby(rows["unit"].fillna(rows["digest"])).transform("min")
    outer = links.unlabelled[links.unlabelled["first"] < count]
    outer = outer.assign(
        family=rows["family"].to_numpy()[outer["second"]],
        order=rows["order"].to_numpy()[outer["first"]],
    ).sort_values(["order", "likeness"], kind="stable")
    # Each is listed beside its own twin if it has one, and else beside its family's.
    theirs = outer.drop_duplicates("family").set_index("family")
    own = outer.drop_duplicates("second").set_index("second")
    others = rows[count:]
    tied = others[others["family"].isin(theirs.index)]
    shared = theirs.loc[tied["family"]].set_axis(tied.index)
    direct = own.reindex(tied.index)
    beside = direct["first"].fillna(shared["first"]).astype(int)
    twins = outer["second"][outer["likeness"] == NEAR]
    out = (shared["order"] < SPLIT_ORDER["train"]) | tied.index.isin(twins)
    outcomes = np.where(out, "twin left out", "kept together")
    likeness = direct["likeness"].fillna(INDIRECT).to_numpy()
    inner = inner[~inner["second"].isin(tied.index)]
    ends = rows.iloc[inner["first"]], rows.iloc[inner["second"]]
    pairs = [
        listed_pairs(rows.iloc[beside], tied, likeness, outcomes),
        listed_pairs(*ends, inner["likeness"].to_numpy(), "kept together"),
    ]
    units = others["family"].copy()
    units[tied.index] = rows["unit"].to_numpy()[shared["first"]]
    kept = ~others.index.isin(tied.index[out])
    unlabelled = unlabelled.assign(unit=units.to_numpy()).astype({"unit": "str"})
    return unlabelled[kept].reset_index(drop=True), pd.concat(pairs)

"""A folder of images without labels, kept clear of the labelled ones."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd

from riskgen.data.dataset import UNLABELLED
from riskgen.data.leaks import KEEP_FIRST, listed_pairs
from riskgen.data.listing import MASK, Entry, composed, images_below
from riskgen.data.masks import masks_among
from riskgen.data.twins import twins_among
from riskgen.errors import UserError
from riskgen.runtime.seeds import derive_seed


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
    unlabelled: pd.DataFrame, labelled: pd.DataFrame, thumbnails: np.ndarray, seed: int
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Those that repeat no labelled image and no other, in a seeded order, and the pairs."""
    rows = unlabelled.sort_values("id", ignore_index=True)
    copy = rows["digest"].isin(labelled["digest"]) | rows.duplicated("digest")
    firsts = pd.concat([labelled, rows[~copy]]).set_index("digest").loc[rows["digest"][copy]]
    identical = listed_pairs(firsts, rows[copy], "identical", "twin left out")
    rows = rows[~copy]

    # An image with several labelled twins is listed beside the one that measures.
    labelled = labelled.sort_values("split", key=lambda split: split.map(KEEP_FIRST), kind="stable")
    pairs = twins_among(thumbnails, rows["thumbnail"].to_numpy(), labelled["thumbnail"].to_numpy())
    pairs = pairs[np.unique(pairs[:, 0], return_index=True)[1]]
    ours, theirs = pairs[:, 0], pairs[:, 1]
    near = listed_pairs(labelled.iloc[theirs], rows.iloc[ours], "near", "twin left out")
    rows = rows.drop(rows.index[ours])

    order = np.argsort([derive_seed(seed, digest) for digest in rows["digest"]])
    return rows.iloc[order].reset_index(drop=True), pd.concat([identical, near])

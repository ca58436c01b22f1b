"""Gives each image its unit: the patient, item, clip or photo that it has in common with others."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from riskgen.data.candidates import described
from riskgen.data.layouts.headings import NO_GROUPS
from riskgen.data.names import FOLDER, GROUP, NAME, named_pairs
from riskgen.data.twins import ENDS, Lead, TwinSearch, families
from riskgen.errors import some
from riskgen.study.datasets import DatasetSpec

NEAR = "near"
BATCH, LARGE, LEAST_YIELD_IF_LARGE = 200, 20_000, 0.3


class Links(NamedTuple):
    """Links are the pairs of images that belong together.

    Each table has the columns first, second and likeness. Unlabelled images follow the labelled.
    """

    labelled: pd.DataFrame
    unlabelled: pd.DataFrame  # these never join two labelled units, so they change no split


def find_links(
    rows: pd.DataFrame,
    classes: list[str],
    thumbnails: np.ndarray,
    features: np.ndarray | None,
    spec: DatasetSpec,
    threads: int,
    notes: list[str],
) -> Links:
    """Find the pairs of images that belong together, by their table, names and looks."""
    labelled, others = (np.flatnonzero((rows["label"] >= 0) == each) for each in (True, False))
    grouped = pd.Series(labelled)[rows["group"].ne("").to_numpy()[labelled]]
    firsts = grouped.groupby(rows["group"].to_numpy()[grouped]).transform("first")
    found = [(np.stack([firsts, grouped], 1), GROUP)]
    # The shipped backbones have seen the builtin splits as they are.
    if spec.path.startswith("builtin:"):
        return _links(found, len(labelled))
    if spec.group_column != NO_GROUPS:
        found += named_pairs(rows, classes)
    named = _links(found, len(labelled)).labelled
    search = TwinSearch(rows, families(named[ENDS].to_numpy(), len(rows)), threads)
    # The larger the dataset, the more twins a batch must yield, so that the search stays short.
    least = np.clip(len(labelled) / LARGE - 0.1, 0, 1) * LEAST_YIELD_IF_LARGE
    leads = [
        Lead(each, BATCH, least) for each in described(thumbnails, rows["thumbnail"].to_numpy())
    ]
    if features is not None:
        # Beside the network's pass over the images, a pair for every third one costs little.
        leads.insert(0, Lead(features, max(BATCH, len(rows) // 3), 0))
    search.search(leads, labelled, labelled)
    found.append((search.pairs(), NEAR))
    notes += _about_names(rows, named) + _about_all_alike(rows[search.all_alike], classes)
    if len(others):
        search.search(leads, others, labelled)
        search.search(leads, others, others)
        pairs = search.pairs()
        found.append((pairs[pairs.max(1) >= len(labelled)], NEAR))
    return _links(found, len(labelled))


def _links(found: list[tuple[np.ndarray, str]], labelled: int) -> Links:
    parts = [
        pd.DataFrame(np.sort(pairs), columns=ENDS).assign(likeness=why) for pairs, why in found
    ]
    links = pd.concat(parts, ignore_index=True).astype(dict.fromkeys(ENDS, int))
    links = links[links["first"] != links["second"]].drop_duplicates(ENDS)
    return Links(links[links["second"] < labelled], links[links["second"] >= labelled])


def unit_names(rows: pd.DataFrame, links: pd.DataFrame) -> np.ndarray:
    """Name the images that are linked after the group, or else the digest, of their first."""
    linked = families(links[ENDS].to_numpy(), len(rows))
    _, firsts, places = np.unique(linked, return_index=True, return_inverse=True)
    return rows["group"].mask(rows["group"] == "", rows["digest"]).to_numpy()[firsts[places]]


def _about_names(rows: pd.DataFrame, links: pd.DataFrame) -> list[str]:
    notes = []
    for likeness, words in [(FOLDER, "share a subfolder"), (NAME, "are named alike")]:
        if len(ends := links[links["likeness"] == likeness][ENDS].to_numpy()):
            example = " and ".join(rows["id"].iloc[ends[0]])
            notes.append(
                f"{len(np.unique(ends))} images {words}, such as {example}. Each such set is taken "
                "for one clip, item or photo. If it is not, set `group_column: none`."
            )
    return notes


def _about_all_alike(rows: pd.DataFrame, classes: list[str]) -> list[str]:
    note = (
        f"Most images of {some(classes[label] for label in sorted(set(rows['label'])))} look "
        "nearly the same. They count as independent, as from a fixed camera. If they are frames "
        "of one clip, any accuracy on them is too high: add other clips."
    )
    return [note] if len(rows) else []

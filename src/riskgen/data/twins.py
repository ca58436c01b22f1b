"""Pictures that repeat another one, rescaled or recompressed."""

import numpy as np
from scipy.spatial import KDTree

from riskgen.data.thumbnails import SIDE

# Twins' thumbnails are within this many grey levels (RMS),
MOST_LEVELS = 10.0
# and nearer than this share of the way to the crowd, since some datasets are all much alike.
CROWD_SHARE, CROWD, NEIGHBOURS = 0.4, 8, 12
GRID, BLOCK = 4, 4096
NO_PAIRS = np.zeros((0, 2), int)


def twin_pairs(thumbnails: np.ndarray, places: np.ndarray) -> np.ndarray:
    """Pairs of positions in `places`, which says where each image's thumbnail is."""
    pairs = _search(thumbnails, places, places, itself=1)
    return np.unique(np.sort(pairs[pairs[:, 0] != pairs[:, 1]]), axis=0)


def twins_among(thumbnails: np.ndarray, places: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Sorted pairs of a position in `places` and one in `others`, which alone are the crowd."""
    return np.unique(_search(thumbnails, places, others, itself=0), axis=0)


def _search(
    thumbnails: np.ndarray, places: np.ndarray, others: np.ndarray, itself: int
) -> np.ndarray:
    """`itself` is 1 where each image is among the others, and so its own nearest."""
    pairs = [NO_PAIRS]
    if len(others) < 2 + itself or not len(places):
        return NO_PAIRS
    tree = KDTree(np.concatenate([_coarse(thumbnails[others[rows]]) for rows in _blocks(others)]))

    def nearest(rows: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
        own = thumbnails[places[rows]]
        near = tree.query(_coarse(own), min(len(others), itself + count), eps=2)[1]
        gaps = thumbnails[others[near]].astype(np.float32) - own[:, None]
        return near, np.sqrt(np.square(gaps).mean(2))

    for block in _blocks(places):
        rows = block[(nearest(block, 2)[1] <= MOST_LEVELS).sum(1) > itself]
        near, levels = nearest(rows, NEIGHBOURS)
        crowd = np.sort(levels)[:, min(CROWD + itself, levels.shape[1]) - 1, None]
        alike = (levels <= MOST_LEVELS) & (levels < CROWD_SHARE * crowd)
        pairs.append(np.stack([rows[alike.nonzero()[0]], near[alike]], 1))
    return np.concatenate(pairs)


def _blocks(places: np.ndarray) -> list[np.ndarray]:
    return np.array_split(np.arange(len(places)), -(-len(places) // BLOCK))


def _coarse(thumbnails: np.ndarray) -> np.ndarray:
    """Few enough numbers for a tree to search quickly."""
    cells = thumbnails.reshape(-1, GRID, SIDE // GRID, GRID, SIDE // GRID, 3)
    return cells.mean((2, 4, 5)).reshape(-1, GRID * GRID)

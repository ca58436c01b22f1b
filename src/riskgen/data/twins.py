"""Pictures that repeat another one, rescaled or recompressed."""

import numpy as np
from scipy.spatial import KDTree

from riskgen.data.thumbnails import SIDE

# Twins' thumbnails are within this many grey levels (RMS),
MOST_LEVELS = 10.0
# and nearer than this share of the way to the crowd, since some datasets are all much alike.
CROWD_SHARE, CROWD, NEIGHBOURS = 0.4, 8, 12
GRID, BLOCK = 4, 4096


def twin_pairs(thumbnails: np.ndarray, places: np.ndarray) -> np.ndarray:
    """Pairs of positions in `places`, which says where each image's thumbnail is."""
    if len(places) < 3:
        return np.zeros((0, 2), int)
    blocks = np.array_split(np.arange(len(places)), -(-len(places) // BLOCK))
    coarse = np.concatenate([_coarse(thumbnails[places[rows]]) for rows in blocks])
    tree, pairs = KDTree(coarse), []

    def nearest(rows: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
        """Each image itself is among them."""
        near = tree.query(coarse[rows], min(len(places), 1 + count), eps=2)[1]
        gaps = thumbnails[places[near]].astype(np.float32) - thumbnails[places[rows], None]
        return near, np.sqrt(np.square(gaps).mean(2))

    for block in blocks:
        rows = block[(nearest(block, 2)[1] <= MOST_LEVELS).sum(1) > 1]
        near, levels = nearest(rows, NEIGHBOURS)
        crowd = np.sort(levels)[:, min(CROWD, levels.shape[1] - 1), None]
        alike = (levels <= MOST_LEVELS) & (levels < CROWD_SHARE * crowd) & (near != rows[:, None])
        pairs.append(np.stack([rows[alike.nonzero()[0]], near[alike]], 1))
    return np.unique(np.sort(np.concatenate(pairs)), axis=0)


def _coarse(thumbnails: np.ndarray) -> np.ndarray:
    """Few enough numbers for a tree to search quickly."""
    cells = thumbnails.reshape(-1, GRID, SIDE // GRID, GRID, SIDE // GRID, 3)
    return cells.mean((2, 4, 5)).reshape(-1, GRID * GRID)

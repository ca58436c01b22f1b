"""Generated images that nearly copy a real one or each other."""

import numpy as np

# A copy is nearer than this share of the usual distance between neighbouring real images,
NEIGHBOUR_SHARE = 0.4
# and within this many grey levels: among few real images even neighbours are far apart.
MOST_LEVELS = 8.0
CALIBRATION_IMAGES, BLOCK = 256, 2048
ORIGINAL = -1


def find_copies(
    made: np.ndarray, real: np.ndarray, origins: np.ndarray | None = None
) -> np.ndarray:
    """Find what each thumbnail of one category repeats, among `real` and those before it.

    The answer counts through `real`, then `made`. `origins` gives the real image that each was
    made from, or -1; resembling that one is no copying.
    """
    spacing = _nearest(real[:CALIBRATION_IMAGES], real, start=0, earlier_only=False)[0]
    limit = min(MOST_LEVELS, NEIGHBOUR_SHARE * float(np.median(spacing)))
    distance, which = _nearest(made, np.concatenate([real, made]), len(real), True, origins)
    return np.where(distance <= limit, which, ORIGINAL)


def _nearest(
    queries: np.ndarray,
    among: np.ndarray,
    start: int,
    earlier_only: bool,
    spared: np.ndarray | None = None,
) -> tuple[np.ndarray, np.ndarray]:
    """Return the RMS distance to, and the place of, each query's nearest neighbour.

    Query i is among[start + i].
    """
    best, which = np.full(len(queries), np.inf), np.zeros(len(queries), int)
    for first in range(0, len(queries), BLOCK):
        rows = np.arange(first, min(first + BLOCK, len(queries)))
        ours, own = queries[rows].astype(np.float32) - 128, start + rows[:, None]
        for offset in range(0, int(own.max()) if earlier_only else len(among), BLOCK):
            theirs = among[offset : offset + BLOCK].astype(np.float32) - 128
            squares = (ours**2).sum(1)[:, None] + (theirs**2).sum(1) - 2 * ours @ theirs.T
            places = offset + np.arange(len(theirs))
            squares[places >= own if earlier_only else places == own] = np.inf
            if spared is not None:
                squares[places == spared[rows, None]] = np.inf
            nearer = squares.min(1) < best[rows]
            best[rows[nearer]] = squares.min(1)[nearer]
            which[rows[nearer]] = offset + squares.argmin(1)[nearer]
    return np.sqrt(best.clip(0) / queries.shape[1]), which

"""95% intervals."""

import math
from collections.abc import Sequence

import numpy as np

Z = 1.959963984540054


def wilson(count: int, total: int) -> tuple[float, float]:
    """For a rate. Unlike the normal interval, it is sound at 0% and 100% and for few images."""
    centre = (count + Z**2 / 2) / (total + Z**2)
    half = Z * math.sqrt(count * (total - count) / total + Z**2 / 4) / (total + Z**2)
    return max(0.0, centre - half), min(1.0, centre + half)


def mean_interval(values: Sequence[float]) -> tuple[float, float] | None:
    """Student's, for a mean over seeds. One seed has none."""
    from scipy.special import stdtrit

    if len(values) < 2:
        return None
    half = stdtrit(len(values) - 1, 0.975) * np.std(values, ddof=1) / math.sqrt(len(values))
    return float(np.mean(values) - half), float(np.mean(values) + half)

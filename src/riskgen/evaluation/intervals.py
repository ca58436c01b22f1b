"""95% intervals."""

import math

Z = 1.959963984540054


def wilson(count: int, total: int) -> tuple[float, float]:
    """For a rate. Unlike the normal interval, it is sound at 0% and 100% and for few images."""
    centre = (count + Z**2 / 2) / (total + Z**2)
    half = Z * math.sqrt(count * (total - count) / total + Z**2 / 4) / (total + Z**2)
    return max(0.0, centre - half), min(1.0, centre + half)

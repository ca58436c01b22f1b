"""95% intervals for a rate, where the images of one patient, item or clip are not independent.

A rate's uncertainty is a Bayesian bootstrap over the units, with one more unit that goes wholly
against the rate: a few patients cannot rule out a kind of patient on which everything fails. Where
each image is its own unit, that gives the Clopper-Pearson interval and Fisher's exact test.
"""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import special

CHANCE = 0.05


class Beta(NamedTuple):
    """This is a beta distribution, whose parameters count independent hits and misses."""

    hits: float
    misses: float

    def quantile(self, share: float) -> float:
        if min(self) == 0:
            return float(self.misses == 0)
        return float(special.betaincinv(*self, share))


def rate_interval(hits: "pd.Series[bool]", units: pd.Series | None = None) -> tuple[float, float]:
    """Return the interval of the share of hits. Without `units`, the images are independent."""
    codes = np.arange(len(hits)) if units is None else pd.factorize(units)[0]
    counts = np.bincount(codes, hits.to_numpy(bool)), np.bincount(codes)
    return pessimistic(*counts).quantile(CHANCE / 2), optimistic(*counts).quantile(1 - CHANCE / 2)


def pessimistic(hits: np.ndarray, sizes: np.ndarray) -> Beta:
    """Describe a rate, given each unit's hits and images, as if one more unit had no hit."""
    if not hits.any():
        return Beta(0, 1)
    # The size of the unit that a typical image is in.
    typical = np.square(sizes).sum() / sizes.sum()
    hits, sizes = np.append(hits, 0), np.append(sizes, typical)
    mean, units = hits.sum() / sizes.sum(), sizes.sum() ** 2 / np.square(sizes).sum()
    variance = np.square(hits - mean * sizes).sum() / sizes.sum() ** 2 * units / (units + 1)
    independent = min(mean * (1 - mean) / variance - 1, sizes.sum())
    return Beta(mean * independent, (1 - mean) * independent)


def optimistic(hits: np.ndarray, sizes: np.ndarray) -> Beta:
    """Describe a rate, given each unit's hits and images, as if one more unit had only hits."""
    return Beta(*reversed(pessimistic(sizes - hits, sizes)))

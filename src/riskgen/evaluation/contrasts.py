"""Gives the interval of a weighted sum of figures that may share their images."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import special

from riskgen.evaluation.intervals import CHANCE

GROUPS = 10


class Figure(NamedTuple):
    """A figure is a measured value, and how far each unit of its sample moved it."""

    value: float
    influence: "pd.Series[float]"  # by unit
    step: float = 0.0  # what one unit could change in a rate; 0 for any other measure
    by_seed: Sequence[float] = ()  # where it is a mean over trainings

    @classmethod
    def mean_of(cls, values: pd.Series, units: pd.Series, step: float = 0.0) -> "Figure":
        influence = ((values - values.mean()) / len(values)).groupby(units).sum()
        return cls(float(values.mean()), influence, step / max(1, len(influence)))

    @classmethod
    def by_jackknife(cls, measure: Callable[..., float], *sets: np.ndarray) -> "Figure":
        """Measure again without each tenth of the sets, which then stands for a unit."""
        others = np.array(
            [
                measure(*(each[np.arange(len(each)) % GROUPS != left_out] for each in sets))
                for left_out in range(GROUPS)
            ]
        )
        return cls(measure(*sets), pd.Series((others.mean() - others) * (GROUPS - 1) / GROUPS))


def contrast(weights: Sequence[float], figures: Sequence[Figure]) -> tuple[float, float, float]:
    """Return the weighted sum and its 95% interval.

    A unit that several figures share counts once, with its net influence, and so they are paired.
    """
    terms = list(zip(weights, figures, strict=True))
    total = sum(weight * each.value for weight, each in terms)
    units = min(len(each.influence) for each in figures)
    seeds = min(len(each.by_seed) for each in figures)
    if units < 2 or seeds == 1:
        return total, -math.inf, math.inf
    net = pd.concat(weight * each.influence for weight, each in terms).groupby(level=0).sum()
    variance = float(np.square(net).sum()) * units / (units - 1)
    # Two more units disagree, or rates that are all at 100% would look certain.
    variance += 2 * max(each.step for each in figures) ** 2
    half = special.stdtrit(units - 1, 1 - CHANCE / 2) * math.sqrt(variance)
    if seeds:
        spread = sum(weight**2 * np.var(each.by_seed, ddof=1) for weight, each in terms) / seeds
        half = math.hypot(half, special.stdtrit(2 * (seeds - 1), 1 - CHANCE / 2) * spread**0.5)
    return total, total - half, total + half

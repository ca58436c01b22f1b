"""Tests which claims real test images support: weak classes, a commonest confusion, and gains.

Each claim errs at most one time in twenty when there is nothing to find. `answers` has a row for
each image, with its `label`, its `unit`, the `prediction` and whether that is `right`.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import special

from riskgen.evaluation.intervals import CHANCE, Beta, optimistic, pessimistic


class Difference(NamedTuple):
    """This is a difference in accuracy and its interval, on the scale from 0 to 1."""

    mean: float
    low: float
    high: float


def weak_labels(answers: pd.DataFrame) -> list[int]:
    """Find the classes with more errors than the others beyond noise, from the worst.

    Each class is tested against the rest, with Bonferroni's correction.
    """
    units, wrong = pd.factorize(answers["unit"])[0], ~answers["right"].to_numpy(bool)
    errors, images = np.bincount(units, wrong), np.bincount(units)
    classes, rates = answers.groupby("label").indices, {}
    for label, at in classes.items():
        own = (
            np.bincount(units[at], wrong[at], len(images)),
            np.bincount(units[at], None, len(images)),
        )
        rest = errors - own[0], images - own[1]
        if wrong[at].mean() > wrong.mean():
            ours, theirs = (
                view(hits[sizes > 0], sizes[sizes > 0])
                for view, (hits, sizes) in [(pessimistic, own), (optimistic, rest)]
            )
            if _probability_of_being_lower(ours, theirs) <= CHANCE / len(classes):
                rates[int(str(label))] = wrong[at].mean()
    return sorted(rates, key=lambda label: -rates[label])


def _probability_of_being_lower(first: Beta, second: Beta) -> float:
    # Summed over normal scores, which reach far enough into the tails for a thousand classes.
    scores = np.linspace(-7, 7, 281)
    below = special.betainc(*first, special.betaincinv(*second, special.ndtr(scores)))
    return float(np.average(below, weights=np.exp(-np.square(scores) / 2)))


def commonest_confusion(answers: pd.DataFrame) -> tuple[int, int] | None:
    """Return the label and the answer, if that pair leads the next one beyond noise."""
    errors = answers[~answers["right"]]
    pairs = errors.value_counts(["label", "prediction"]).index[:2]
    if pairs.empty:
        return None
    first, *second = ((errors["label"] == k) & (errors["prediction"] == a) for k, a in pairs)
    lead = (first.astype(int) - sum(second)).groupby(errors["unit"]).sum()
    label, answer = pairs[0]
    return (int(label), int(answer)) if sign_flip_p_value(-lead.to_numpy()) <= CHANCE / 2 else None


def sign_flip_p_value(changes: np.ndarray) -> float:
    """Return the p-value of so low a total, if each change was as likely to go the other way.

    This is the exact sign-flip test, so a change counts by its size. For changes of one image it
    is McNemar's exact test.
    """
    from scipy.signal import convolve
    from scipy.stats import binom

    gained = np.ones(1)  # the distribution of the sum of the changes that are gains
    for size, count in zip(
        *np.unique(np.abs(changes[changes != 0]), return_counts=True), strict=True
    ):
        part = np.zeros(size * count + 1)
        part[::size] = binom.pmf(np.arange(count + 1), count, 0.5)
        gained = convolve(gained, part)
    return float(gained[: changes[changes > 0].sum() + 1].sum().clip(0, 1))


def right_by_unit(answers: pd.DataFrame) -> np.ndarray:
    """Count the right answers in each unit, in the order of the units' names."""
    return answers.groupby("unit")["right"].sum().to_numpy()


def paired_differences(
    pairs: Sequence[tuple[np.ndarray, np.ndarray]], units: pd.Series
) -> list[Difference]:
    """Compare pairs of arms, each given as its `right_by_unit`, with a row per seed.

    `units` has each test image's unit. The intervals hold all at once. They cover the choice of
    units and, given several, of seeds: Banerjee's sum of two Student intervals. A few seeds can
    agree by luck, so their spread is taken to be at least that of all the pairs together.
    """
    shares = units.groupby(units).size().to_numpy() / len(units)
    gaps = [(ours.astype(float) - theirs) / len(units) for ours, theirs in pairs]
    spreads = [each.sum(1).var(ddof=1) if len(each) > 1 else 0.0 for each in gaps]
    level, found = 1 - CHANCE / 2 / max(1, len(gaps)), []
    # Units of unequal size tell as much as this many equal ones.
    effective = 1 / np.square(shares).sum()
    for own, spread in zip(gaps, spreads, strict=True):
        seeds, mean = len(own), round(float(own.sum(1).mean()), 12)  # so that a tie is no loss
        # Two more units disagree, as Bonett and Price add, or a handful would look certain.
        variance = np.square(own.mean(0) - mean * shares).sum() + 2 / effective**2
        by_seeds = math.sqrt(max(spread, np.mean(spreads)) / seeds)
        half = math.hypot(
            special.stdtrit(effective, level) * math.sqrt(variance),
            special.stdtrit(max(1, len(gaps) * (seeds - 1)), level) * by_seeds,
        )
        found.append(Difference(mean, max(-1, mean - half), min(1, mean + half)))
    return found

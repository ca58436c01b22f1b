"""Which classes failures confuse, and whether two sets of failures agree on that."""

import math

import numpy as np
import pandas as pd


def confusions(records: pd.DataFrame, failed: "pd.Series[bool]") -> "pd.Series[float]":
    """Return each (label, prediction) among the failures, with its share of that label's images."""
    counts = records[failed].groupby(["label", "prediction"]).size()
    return counts.div(records["label"].value_counts().astype(float), level="label")


def rank_correlation(
    first: "pd.Series[float]", second: "pd.Series[float]", labels: int, outputs: int
) -> float | None:
    """Return Spearman's correlation over every wrong (label, prediction), even absent ones."""
    both = pd.concat([first, second], axis=1).fillna(0)
    if first.empty or second.empty:
        return None
    # The pairs that occur on neither side all tie at zero, so one weighted row stands for them.
    absent = labels * (outputs - 1) - len(both)
    values = np.vstack([both.to_numpy(), [0, 0]])
    weights = np.append(np.ones(len(both)), absent)
    ranks = []
    for column in values.T:
        _, tie = np.unique(column, return_inverse=True)
        sizes = np.bincount(tie, weights)
        ranks.append((sizes.cumsum() - sizes / 2)[tie])
    (a, ab), (_, b) = np.cov(ranks, aweights=weights, ddof=0)
    return float(ab / math.sqrt(a * b)) if min(a, b) > 1e-12 else None

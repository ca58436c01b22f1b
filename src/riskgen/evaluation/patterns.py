"""What failures have in common: which classes they confuse, and which of them look alike."""

import math
import warnings

import numpy as np
import pandas as pd
from pydantic import BaseModel, TypeAdapter

MOST_GROUPS, EXAMPLES, REAL_EXAMPLES = 6, 8, 3
MOST_FITTED = 5000


class Group(BaseModel):
    size: int
    distinct: int
    label: int  # of its commonest confusion
    prediction: int
    confused: int
    examples: list[str]  # sample ids, from the centre outwards
    real_errors: list[str]  # ids in the dataset, from the nearest


GROUPS = TypeAdapter(list[Group])


def confusions(records: pd.DataFrame, failed: "pd.Series[bool]") -> "pd.Series[float]":
    """For each (label, prediction) that occurs among failures, its share of that label's images."""
    counts = records[failed].groupby(["label", "prediction"]).size()
    return counts.div(records["label"].value_counts().astype(float), level="label")


def rank_correlation(
    first: "pd.Series[float]", second: "pd.Series[float]", labels: int, outputs: int
) -> float | None:
    """Spearman's, over every wrong (label, prediction), those that never occur included."""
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


def group_failures(
    failures: pd.DataFrame, features: np.ndarray, real_ids: np.ndarray, real: np.ndarray, seed: int
) -> list[Group]:
    """k-means on the failures' directions in feature space, from the largest group."""
    from scipy.cluster.vq import kmeans2, vq

    if failures.empty:
        return []
    points, real, rng = _unit(features), _unit(real), np.random.default_rng(seed % 2**32)
    fitted = np.unique(rng.permutation(points)[:MOST_FITTED], axis=0)
    count = min(MOST_GROUPS, math.ceil(math.sqrt(len(fitted) / 4)))
    with warnings.catch_warnings(action="ignore"):  # of an empty group, which is left out below
        centres, _ = kmeans2(fitted, count, iter=20, minit="++", seed=rng)
    member_of, distance = vq(points, centres)
    groups = []
    for number, rows in failures.assign(distance=distance).groupby(member_of):
        pairs = rows.value_counts(["label", "prediction"]).reset_index().iloc[0]
        nearest = np.argsort(-real @ centres[int(str(number))])[:REAL_EXAMPLES]
        originals = rows[rows["copy_of"] == ""]
        shown = (originals if len(originals) else rows).nsmallest(EXAMPLES, "distance")
        groups.append(
            Group(
                size=len(rows),
                distinct=len(originals),
                label=pairs["label"],
                prediction=pairs["prediction"],
                confused=pairs["count"],
                examples=shown["sample_id"].tolist(),
                real_errors=real_ids[nearest].tolist(),
            )
        )
    return sorted(groups, key=lambda group: -group.size)


def _unit(features: np.ndarray) -> np.ndarray:
    return features / np.linalg.norm(features, axis=1, keepdims=True).clip(1e-12)

"""Finds strangers: unlabelled images that are unlike the labelled images of every class."""

import numpy as np
import pandas as pd

NEIGHBOURS, MOST_KNOWN, CHUNK = 3, 10_000, 1024
# Shares of proper images that may be taken for strangers: always, and where there are many.
LEAST_COST, MOST_COST = 0.01, 0.04
FALSE_DISCOVERIES = 0.5


def strangers(features: np.ndarray, known: np.ndarray, rows: pd.DataFrame) -> np.ndarray:
    """Say which `features` are further from the `known` ones than nearly all proper images are.

    `rows` has each known image's `label` and `unit`, and whether its features are `held_out`,
    having never been fitted to its label. Those images show how far a proper one lies from the
    images of other units.
    """
    from scipy.stats import false_discovery_control

    # The classes take turns, so that a rare one keeps all its images.
    chosen = np.argsort(rows.groupby("label").cumcount().to_numpy(), kind="stable")[:MOST_KNOWN]
    rows, known = rows.iloc[chosen], _unit_length(known[chosen])
    units, labels = pd.factorize(rows["unit"])[0], rows["label"].to_numpy()
    held_out = rows["held_out"].to_numpy()
    if not len(features) or units.max(initial=0) < NEIGHBOURS or held_out.sum() + 1 < 1 / MOST_COST:
        return np.zeros(len(features), bool)
    usual, _ = _nearest(known[held_out], units[held_out], known, units)
    similarity, neighbour = _nearest(features, np.full(len(features), -1), known, units)

    # Conformal p-values. A class whose images vary more than the rest is held to its own range.
    lower = np.sort(usual).searchsorted(similarity, "right")
    p_values = (lower + 1) / (len(usual) + 1)
    for label, own in pd.Series(usual).groupby(labels[held_out]):
        near = labels[neighbour] == label
        share = np.sort(own).searchsorted(similarity[near], "right") / len(own)
        p_values[near] = np.maximum(p_values[near], share)
    many = false_discovery_control(p_values) <= FALSE_DISCOVERIES
    return (lower == 0) | (p_values <= np.where(many, MOST_COST, LEAST_COST))


def _nearest(
    features: np.ndarray, own_units: np.ndarray, known: np.ndarray, units: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the mean cosine to the nearest known images of other units, and the very nearest."""
    similarities, neighbours = [], []
    for start in range(0, len(features), CHUNK):
        part = slice(start, start + CHUNK)
        cosines = _unit_length(features[part]) @ known.T
        cosines[own_units[part, None] == units] = -1
        similarities.append(np.partition(cosines, -NEIGHBOURS)[:, -NEIGHBOURS:].mean(1))
        neighbours.append(cosines.argmax(1))
    return np.concatenate(similarities), np.concatenate(neighbours)


def _unit_length(features: np.ndarray) -> np.ndarray:
    return features / np.linalg.norm(features, axis=1, keepdims=True).clip(min=1e-12)

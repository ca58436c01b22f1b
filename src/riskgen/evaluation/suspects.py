"""Estimates the probability that each label is wrong, from evidence that never saw that label."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from riskgen.evaluation.ridge import DIMENSIONS, Ridge, principal_part
from riskgen.evaluation.stacking import Stack

LEAST_A_CLASS = 5
# Most suspects lie far above this, so that about three in four of all are wrong.
SUSPECT_ABOVE = 0.45


class Evidence(NamedTuple):
    """Evidence is what is known of some labelled images. Labels count the columns of the logits."""

    labels: np.ndarray
    units: np.ndarray
    model: np.ndarray  # the classifier's logits
    held_out: np.ndarray  # whether the classifier has seen no image of the unit


def suspicions(
    evidence: Evidence, *, features: np.ndarray | None = None, logits: np.ndarray | None = None
) -> pd.DataFrame:
    """Return each image's `suggested` class, its label's `suspicion`, and if it is a `suspect`.

    Give either the judge's `features`, if no label has shaped them, or the `logits` of a judge
    that has not seen these images. A class with too few images to learn from gets no suspicion.
    """
    labels, units = evidence.labels, pd.factorize(evidence.units)[0]
    # Labels that agree throughout a unit may be one label, copied, so they must not vouch for each
    # other. Labels that differ were given image by image, and are evidence about each other.
    mixed = pd.Series(labels).groupby(units).transform("nunique").to_numpy() > 1
    folds = np.where(mixed, -1 - np.arange(len(units)), units)
    sizes = pd.Series(folds).groupby(labels).transform("nunique").to_numpy()
    usable = (sizes >= LEAST_A_CLASS) | (features is None)
    classes, labels = np.unique(labels[usable], return_inverse=True)
    suggested, suspicion = np.full(len(units), -1), np.full(len(units), np.nan)
    if len(classes) > 1:
        if features is not None:
            logits = _held_out_logits(features[usable], labels, folds[usable])
        else:
            assert logits is not None
            logits = logits[np.ix_(usable, classes)]
        model = evidence.model[np.ix_(usable, classes)]
        own = Evidence(labels, units[usable], model, evidence.held_out[usable])
        alone, with_label = _probabilities(logits, own, mixed[usable])
        suggested[usable] = classes[alone.argmax(1)]
        suspicion[usable] = 1 - with_label[np.arange(len(labels)), labels]
    return pd.DataFrame(
        {"suggested": suggested, "suspicion": suspicion, "suspect": suspicion > SUSPECT_ABOVE}
    )


def _held_out_logits(features: np.ndarray, labels: np.ndarray, folds: np.ndarray) -> np.ndarray:
    """Fit twice: the second time to corrected labels, so that wrong ones support nothing."""
    ridge = Ridge(principal_part(features, max(DIMENSIONS, labels.max() + 1)))
    first = ridge.held_out_logits(np.eye(labels.max() + 1)[labels], folds)
    return ridge.held_out_logits(_stacked([first], labels)[1], folds)


def _probabilities(logits: np.ndarray, evidence: Evidence, mixed: np.ndarray) -> np.ndarray:
    """Return the probabilities of each image's class, without and with its own label."""
    labels, units, model, held_out = evidence
    found = _stacked([logits], labels)
    if held_out.any():
        # The model's answer on an image that it was trained on only repeats the label.
        found[:, held_out] = _stacked([logits[held_out], model[held_out]], labels[held_out])
    if mixed.any():
        alone, with_label = found
        others = pd.DataFrame(with_label).groupby(units).transform("sum").to_numpy() - with_label
        sources = [alone.clip(min=1e-30), others + with_label.mean(0)]
        # The weight of the second source says how far the units of this dataset agree.
        grouped = np.bincount(units)[units] > 1
        together = _stacked([np.log(each[grouped]) for each in sources], labels[grouped])
        found[:, mixed] = together[:, mixed[grouped]]
    return found


def _stacked(sources: list[np.ndarray], labels: np.ndarray) -> np.ndarray:
    stack = Stack.fit(sources, labels, noisy=True)
    alone = stack.probabilities(sources)
    return np.stack([alone, stack.given(alone, labels)])

"""Labels images with the judge and the model together, as far as each has proved right."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from riskgen.evaluation.stacking import Stack

# A label is trained on if it is this probable, also when all classes are taken as equally common.
SURE = 0.8
# A class's labels are not trained on if fewer than this share of them are right on held-out images.
LEAST_PRECISION = 0.65
# Added to each class's count, so that a class that the held-out images lack is not favoured.
PRIOR_IMAGES = 5


class PseudoLabels(NamedTuple):
    """Pseudo-labels hold each image's class probabilities, its label, and if that is reliable."""

    probabilities: np.ndarray
    labels: np.ndarray
    reliable: np.ndarray  # whether it may be trained on


def pseudo_labels(
    sources: Sequence[np.ndarray], labels: np.ndarray, held_out: np.ndarray
) -> PseudoLabels:
    """Weigh these logits on the `held_out` images, which none of them has learnt from.

    Their labels count only through a few sums: one for each source, and a class's count and
    precision. So the label of no single test image is carried into training.
    """
    known, classes = labels[held_out], sources[0].shape[1]
    stack = Stack.fit([each[held_out] for each in sources], known)
    probabilities = stack.probabilities(sources)
    sizes = np.bincount(known, minlength=classes) + PRIOR_IMAGES
    # The likeliest class gives a rare class too few images, and equal priors give it too many.
    # Between the two lies the choice that gives each class as many as it is expected to have.
    expected = probabilities.sum(0)
    guesses = min(
        ((probabilities / sizes**power).argmax(1) for power in np.linspace(0, 1, 9)),
        key=lambda each: np.abs(np.bincount(each, minlength=classes) - expected).sum(),
    )
    balanced = probabilities / sizes
    balanced /= balanced.sum(1, keepdims=True)
    sure = np.minimum(probabilities, balanced)[np.arange(len(guesses)), guesses] >= SURE

    tried = held_out & sure
    right = np.bincount(guesses[tried], guesses[tried] == labels[tried], classes)
    # One more right answer, so that a single error does not rule a small class out.
    precision = (right + 1) / (np.bincount(guesses[tried], minlength=classes) + 1)
    return PseudoLabels(probabilities, guesses, sure & (precision >= LEAST_PRECISION)[guesses])

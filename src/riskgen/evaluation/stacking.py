"""Combines several sets of logits into calibrated probabilities, allowing for wrong labels."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import log_softmax, softmax

MOST_IMAGES, MOST_VALUES = 20_000, 2_000_000
# One wild answer must not decide a weight.
LEAST_LOG_PROBABILITY = -12.0
WEIGHT_VARIANCE = 6.0  # of its prior; an offset's is 1
ROUNDS, STEPS_A_ROUND = 6, 8
# The prior on the share of wrong labels counts as one wrong label among this many.
PRIOR_LABELS = 30
# The prior that all pairs of classes are confused equally often counts as this many mistakes.
PRIOR_MISTAKES = 3.0
# The images of a rare class that are hard to recognise look just like mislabelled images of a
# common one. No data tells the two apart, so at most this share of a class is presumed wrong.
MOST_WRONG = 0.15


class Stack(NamedTuple):
    """A stack is a multinomial logistic regression with one weight for each source of logits."""

    weights: np.ndarray
    offsets: np.ndarray  # by class
    noise: np.ndarray  # the probability that an image of the row's class has the column's label

    @classmethod
    def fit(cls, sources: Sequence[np.ndarray], labels: np.ndarray, noisy: bool = False) -> "Stack":
        """Fit by maximum likelihood, on images that no source has learnt from.

        With few images, it stays close to the first source alone. If the labels are `noisy`, it
        also estimates how many are wrong, from those that contradict the surest answers.
        """
        count, classes = len(sources), sources[0].shape[1]
        most = min(MOST_IMAGES, MOST_VALUES // classes)
        sample = np.random.default_rng(0).permutation(len(labels))[:most]
        sources, labels = [each[sample] for each in sources], labels[sample]
        stack = cls(np.eye(count)[0], np.zeros(classes), np.eye(classes))
        if not noisy:
            return stack._refitted(sources, labels)
        sizes = np.bincount(labels, minlength=classes)
        stack = stack._replace(noise=_noise(np.diag(sizes), start=True))
        for _ in range(ROUNDS):  # expectation maximisation
            stack = stack._refitted(sources, labels)
            probabilities = stack.probabilities(sources)
            for _ in range(STEPS_A_ROUND):
                counts = np.zeros((classes, classes))
                np.add.at(counts, labels, stack.given(probabilities, labels))
                stack = stack._replace(noise=_noise(counts.T))
        return stack

    def probabilities(self, sources: Sequence[np.ndarray]) -> np.ndarray:
        """Return the probability of each class, from the sources alone."""
        parts = (float(w) * _bounded(each) for w, each in zip(self.weights, sources, strict=True))
        return softmax(sum(parts) + self.offsets, 1)

    def given(self, probabilities: np.ndarray, labels: np.ndarray) -> np.ndarray:
        """Update these probabilities with the label that each image has, by Bayes' rule."""
        joint = probabilities * self.noise.T[labels]
        return joint / joint.sum(1, keepdims=True)

    def _refitted(self, sources: Sequence[np.ndarray], labels: np.ndarray) -> "Stack":
        """Fit the weights and offsets to the noise as it stands."""
        from scipy.optimize import minimize

        inputs, count = np.stack([*map(_bounded, sources)], 2).astype(float), len(sources)
        start, likelihoods = np.concatenate([self.weights, self.offsets]), self.noise.T[labels]
        usual = np.eye(1, len(start))[0]
        variances = np.where(np.arange(len(start)) < count, WEIGHT_VARIANCE, 1)

        def loss(values: np.ndarray) -> tuple[float, np.ndarray]:
            probabilities = softmax(inputs @ values[:count] + values[count:], 1)
            joint = probabilities * likelihoods
            total = joint.sum(1, keepdims=True).clip(min=1e-300)
            errors = probabilities - joint / total
            slope = np.concatenate([np.tensordot(errors, inputs, 2), errors.sum(0)])
            pull = (values - usual) / variances
            return pull @ (values - usual) / 2 - np.log(total).sum(), slope + pull

        bounds = [(0, None)] * count + [(None, None)] * len(self.offsets)
        values = minimize(loss, start, jac=True, bounds=bounds).x
        return self._replace(weights=values[:count], offsets=values[count:])


def _bounded(logits: np.ndarray) -> np.ndarray:
    return log_softmax(logits, 1).clip(min=LEAST_LOG_PROBABILITY)


def _noise(counts: np.ndarray, start: bool = False) -> np.ndarray:
    """Estimate the rates of mistakes from the images of each class (row) with each label.

    Two classes are taken to be mistaken for each other at one rate, so that the images of one
    that merely look like the other are not counted as mistakes.
    """
    sizes, wrong = counts.sum(1), counts - np.diag(counts.diagonal())
    share = 1 / PRIOR_LABELS if start else (wrong.sum() + 1) / (sizes.sum() + PRIOR_LABELS)
    prior_images = PRIOR_MISTAKES * (len(sizes) - 1) / share
    pairs = 0 if start else sizes[:, None] + sizes
    rates = (wrong + wrong.T + PRIOR_MISTAKES) / (pairs + prior_images)
    np.fill_diagonal(rates, 0)
    rates *= np.minimum(1, MOST_WRONG * counts.sum(0).clip(min=1) / (sizes @ rates + 1e-9))
    rates /= np.maximum(1, 2 * rates.sum(1, keepdims=True))  # most labels of a class are right
    return rates + np.diag(1 - rates.sum(1))

"""Tells from labelled images which of several preprocessings suits a model best."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch.nn.functional as F
from torch import Tensor

Changes = dict[str, Any]  # keys of a classifier in a study file
# Gives the logits for the first so many images of a sample, or None if the model fails on them.
Logits = Callable[[Changes, int], np.ndarray | None]

# After each of these numbers of images, at most so many alternatives stay in the race.
LOOKS = {32: 4, 64: 3, 128: 2, 256: 1, 512: 1}
FIRST_LOOK, MOST_IMAGES = min(LOOKS), max(LOOKS)
LEAST_IMAGES, LEAST_UNITS = 4, 10
VAST_GAIN = 0.4  # of accuracy
# A model that was trained briefly may gain this much accuracy from any sharper resampling.
SHARPENING_GAIN = 0.05
# In standard errors: the benefit of the doubt in the race, and the lead that ends it early.
DOUBT, BEYOND_DOUBT = 1.5, 6.0
# One wrong label must not outweigh all the other images.
MOST_LOSS = 4.0
# A class with fewer images counts for less, or a few images would decide.
FULL_CLASS = 20
# With it, even a model that gets every image right has a best temperature.
LABEL_SMOOTHING = 0.02
# An accuracy within this share of the way from chance to perfect is near chance.
NEAR_CHANCE = 0.1
# For `merit`.
SAMPLE = 128


@dataclass(frozen=True)
class Standard:
    """A standard says how far an alternative must lower the log-loss to count as better."""

    standard_errors: float
    nats: float
    share: float
    needs_more_right: bool
    by_units: bool = True

    def least_gain(self, loss: float) -> float:
        return max(self.nats, self.share * loss)


# The first stops a run. The second is enough for `init`, whose choice the user reads.
CLEARLY_BETTER = Standard(3.0, 0.02, 0.15, needs_more_right=True)
BETTER = Standard(2.0, 0.005, 0.05, needs_more_right=False)
# A few units may be unable to prove what their images show. That is only worth a note.
BETTER_BY_IMAGES = replace(CLEARLY_BETTER, by_units=False)


class Scores(NamedTuple):
    """Scores hold each image's logits and log-loss, and whether it was answered rightly."""

    logits: np.ndarray
    loss: np.ndarray
    right: np.ndarray


def calibrated_loss(logits: np.ndarray, labels: np.ndarray, shifted: bool = False) -> np.ndarray:
    """Return each image's log-loss at the best temperature, so that larger logits win nothing.

    The losses are weighted so that classes count equally. With `shifted`, each class gets its
    best bias too, so that a leaning wins nothing either.
    """
    from scipy.optimize import minimize
    from scipy.special import log_softmax

    images, classes = logits.shape
    weights = 1 / np.maximum(np.bincount(labels)[labels], FULL_CLASS)
    weights /= weights.mean()
    centred = logits.astype(float) - logits.mean(1, keepdims=True)
    centred -= centred.mean(0) if shifted else 0
    scaled = centred / (centred.std() or 1)
    targets = np.full(logits.shape, LABEL_SMOOTHING / classes)
    targets[np.arange(images), labels] += 1 - LABEL_SMOOTHING

    def losses(scale_and_biases: np.ndarray) -> np.ndarray:
        return -log_softmax(scaled * scale_and_biases[0] + scale_and_biases[1:], axis=1)

    def with_gradient(scale_and_biases: np.ndarray) -> tuple[float, np.ndarray]:
        every = losses(scale_and_biases)
        slope = (np.exp(-every) - targets) * weights[:, None] / images
        loss = (targets * every).sum(1) @ weights / images
        return loss, np.r_[(slope * scaled).sum(), slope.sum(0)]

    bounds = [(0, None), *[(None, None) if shifted else (0, 0)] * classes]
    best = minimize(with_gradient, np.r_[1, np.zeros(classes)], jac=True, bounds=bounds).x
    # With many classes, mere guessing would be beyond the limit.
    most = max(MOST_LOSS, math.log(classes))
    return weights * np.minimum(losses(best)[np.arange(images), labels], most)


def merit(logits: Tensor, labels: Tensor) -> tuple[int, float]:
    """Rank a model first by its right answers, and then by how sure it is of them."""
    loss = F.cross_entropy(logits, labels).nan_to_num(math.inf)
    return int((logits.argmax(1) == labels).sum()), -float(loss)


class Evidence:
    """Evidence compares preprocessings on the same images, and runs each only as far as needed."""

    def __init__(self, rows: pd.DataFrame, logits: Logits, frequencies: "pd.Series[int]") -> None:
        """Take the sample's `rows` in order, and the whole dataset's label `frequencies`."""
        self.rows, self.logits, self._frequencies = rows, logits, frequencies
        self.labels = rows["label"].to_numpy()
        self.chance = 1 / max(1, rows["label"].nunique())

    def __len__(self) -> int:
        return len(self.rows)

    def described(self, count: int) -> str:
        tested = self.rows["split"].iloc[:count].isin(["test", "unseen"])
        kind = "test images" if tested.all() else "images, test images among them"
        return f"{len(tested)} {kind if tested.any() else 'images that are not test images'}"

    def scores(self, changes: Changes, count: int) -> Scores | None:
        logits, labels = self.logits(changes, count), self.labels[:count]
        if logits is None:
            return None
        return Scores(logits, calibrated_loss(logits, labels), logits.argmax(1) == labels)

    def accuracy(self, changes: Changes, count: int) -> float:
        logits = self.logits(changes, count)
        return 0.0 if logits is None else float((logits.argmax(1) == self.labels[:count]).mean())

    def better(
        self, own: Changes, others: Sequence[Changes], standard: Standard
    ) -> tuple[Changes, int] | None:
        """Return the best of `others` that beats `own`, and on how many images it did."""
        for look, kept in LOOKS.items():
            count = min(look, len(self))
            if not others or count < LEAST_IMAGES or not (before := self.scores(own, count)):
                break
            least, race = standard.least_gain(before.loss.mean()), []
            for other in others:
                if after := self.scores(other, count):
                    gains = before.loss - after.loss
                    mended = after.right.mean() - before.right.mean()
                    error = self._standard_error(gains, mended, standard)
                    # A first few images may hold none of those that the alternative would mend.
                    if gains.mean() + DOUBT * error >= least * count / len(self):
                        race.append((gains.mean(), error, after, other))
            # Of two that gain about as much, the one with fewer changes is the likelier.
            race.sort(key=lambda each: least / 2 * len(each[3].keys() - {"std"}) - each[0])
            last = count == len(self)
            for gain, error, after, other in race if last else race[:1]:
                needed = standard.standard_errors if last else BEYOND_DOUBT
                mended = after.right.mean() - before.right.mean()
                slight = other.keys() == {"interpolation"} and mended < SHARPENING_GAIN
                if slight and standard.needs_more_right:
                    continue
                if gain >= max(least, needed * error) and self._helps(before, after, standard):
                    return other, count
            others = [] if last else [each[3] for each in race[:kept]]
        return None

    def _standard_error(self, gains: np.ndarray, mended: float, standard: Standard) -> float:
        """Return the mean gain's standard error, by units, widened as Student's t is for so few."""
        from scipy.special import ndtr, stdtrit

        units = pd.factorize(self.rows["unit"].iloc[: len(gains)])[0]
        # A few units could prove nothing. Images stand in if all agree, and the gain is vast.
        plain = (np.bincount(units, gains) > 0).all() and mended >= VAST_GAIN
        if not standard.by_units or (plain and units.max() + 1 < LEAST_UNITS):
            units = np.arange(len(gains))
        sums = np.bincount(units, gains - gains.mean())
        if (freedom := len(sums) - 1) == 0:
            return math.inf
        widening = stdtrit(freedom, ndtr(standard.standard_errors)) / standard.standard_errors
        return widening * math.sqrt(np.square(sums).sum() * len(sums) / freedom) / len(gains)

    def _helps(self, before: Scores, after: Scores, standard: Standard) -> bool:
        """Tell whether accuracy bears the gain out, and it is more than a leaning to some class."""
        labels = self.labels[: len(after.right)]
        if after.right.mean() < self.chance + NEAR_CHANCE * (1 - self.chance):
            return False
        gains = pd.Series(after.right.astype(int) - before.right).groupby(labels).mean()
        by_class, by_image = gains.mean(), np.average(gains, weights=self._frequencies[gains.index])
        least = 1e-9 if standard.needs_more_right else -1e-9
        if by_class < least or by_image >= least:
            return bool(by_class >= least)
        # A leaning toward rare classes raises the one accuracy and lowers the other.
        old, new = (calibrated_loss(each.logits, labels, True).mean() for each in (before, after))
        return bool(old - new >= BETTER.least_gain(old))

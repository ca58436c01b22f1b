"""Keeps a model's balance between the classes while it is trained further.

A model that was trained with class weights leans toward its rare classes, which plain
cross-entropy would undo. So that leaning is measured, and taken off the logits in the loss, as
logit adjustment does. Any class that has clearly lost all the same is then lifted by its bias.
"""

import logging

import numpy as np
import pandas as pd
import torch
import torch.nn.functional as F
from torch import Tensor

from riskgen.data.loader import Images
from riskgen.data.sampling import in_turns
from riskgen.models.classifier import Classifier, over_images
from riskgen.runtime.devices import Hardware
from riskgen.runtime.tensors import to_tensor

log = logging.getLogger(__name__)

MOST_IMAGES = 2000
# A class has clearly lost if it has this many fewer images right, and this share of its images.
LEAST_LOST, LEAST_SHARE = 3, 0.02
LIFTING_STEPS = 400


class Balance:
    """A model's answers on labelled images show its balance.

    Validation images come first, since it may know the training images by heart.
    """

    def __init__(
        self,
        model: Classifier,
        training: pd.DataFrame,
        validation: pd.DataFrame,
        hardware: Hardware,
    ) -> None:
        rows = pd.concat([validation, training], ignore_index=True)
        self._rows, self._hardware = in_turns(rows)[:MOST_IMAGES], hardware
        self._labels = torch.tensor(self._rows["label"].to_numpy())
        self._logits = self._logits_of(model)
        self._priors = torch.tensor(training["label"].to_numpy()).bincount()

    def leaning(self) -> Tensor:
        """Give, for each output, the part of the model's logit that makes up for a rare class."""
        seen = self._labels.bincount(minlength=len(self._priors))[: len(self._priors)]
        classes = torch.nonzero((self._priors > 0) & (seen > 0))[:, 0]
        own = torch.isin(self._labels, classes)
        labels = torch.searchsorted(classes, self._labels[own])
        offsets = fitted_leaning(self._logits[own][:, classes], labels, self._priors[classes])
        leaning = torch.zeros(self._logits.shape[1]).index_copy(0, classes, offsets)
        return leaning.to(self._hardware.device)

    @torch.no_grad()
    def restore(self, retrained: Classifier) -> None:
        """Shift the last layer's biases, if it has any, until no class has lost."""
        shifts = lifts(self._logits, self._logits_of(retrained), self._labels)
        if shifts.any():
            images = to_tensor(Images(self._rows, retrained.view)[[0]], self._hardware.device)
            done = _add_to_logits(retrained, shifts.to(images.device), images)
            log.info("A class lost. %s", "Its bias was raised." if done else "It has no bias.")

    def _logits_of(self, model: Classifier) -> Tensor:
        images = Images(self._rows, model.view)
        return torch.from_numpy(over_images(model, images, model.working_size, self._hardware))


@torch.enable_grad()
def fitted_leaning(logits: Tensor, labels: Tensor, priors: Tensor) -> Tensor:
    """Fit how far the logits favour the rare classes, in proportion to their rarity.

    Other biases are accidents that training should mend. The fit has a temperature, so that mere
    confidence does not count, and a penalty, for a model that has every image right.
    """
    rarity = priors.log().mean() - priors.log()
    weights = (priors / labels.bincount())[labels]
    weights = weights / weights.mean()
    fitted = torch.zeros(2, requires_grad=True)  # the log of the scale, and the leaning
    optimizer = torch.optim.LBFGS([fitted], max_iter=50, line_search_fn="strong_wolfe")

    def loss() -> Tensor:
        optimizer.zero_grad()
        calibrated = logits * fitted[0].exp() - fitted[1] * rarity
        value = (
            weights @ F.cross_entropy(calibrated, labels, reduction="none") + fitted @ fitted / 2
        )
        value.backward()
        return value

    optimizer.step(loss)
    return fitted[1].detach().clamp(min=0) * rarity


def lifts(before: Tensor, after: Tensor, labels: Tensor) -> Tensor:
    """Find the least that must be added to the logits `after` for no class to lose.

    Each class is to have half of its share of the gain, so that it does not lose on other images
    either. Where the new model is no better, the classes end up losing equally.
    """
    sizes = labels.bincount(minlength=after.shape[1])

    def errors(logits: Tensor) -> Tensor:
        return labels[logits.argmax(1) != labels].bincount(minlength=len(sizes)) / sizes.clamp(
            min=1
        )

    old, new, shifts = errors(before), errors(after), torch.zeros(len(sizes))
    if not ((((new - old) * sizes).round() >= LEAST_LOST) & (new - old >= LEAST_SHARE)).any():
        return shifts
    most = old * (1 + (new.sum() / old.sum()).clamp(max=1)) / 2
    margin = -after.topk(2).values.diff().median()
    for rate in np.linspace(0.5, 0, LIFTING_STEPS):
        shifts += rate * margin * (errors(after + shifts) - most).clamp(min=0)
    return shifts - shifts[sizes > 0].min() * (sizes > 0)


def _add_to_logits(model: Classifier, shifts: Tensor, images: Tensor) -> bool:
    """Add `shifts` to the last layer's bias, and tell whether that worked.

    The bias is found by its effect, since a scripted or exported model names no layers.
    """
    outputs, before = model.raw(images).shape[1], model(images)
    columns = (
        model.columns
        if model.columns is not None
        else torch.arange(len(shifts), device=shifts.device)
    )
    change = shifts.new_zeros(max(2, outputs)).index_add(
        0, columns[columns >= 0], shifts[columns >= 0]
    )
    for bias in [each for each in model.parameters() if each.shape == (outputs,)][::-1]:
        kept = bias.clone()
        bias.add_(change.diff() if outputs == 1 else change)
        missed = (model(images) - before - shifts)[0, columns >= 0]
        if missed.max() - missed.min() < 0.05 * shifts.abs().max():
            return True
        bias.copy_(kept)
    return False

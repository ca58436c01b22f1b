"""Attacks that average over the purifier's noise and take its gradient for the identity."""

import torch
import torch.nn.functional as F
from torch import Tensor

from riskgen.methods.gradients import ascent, gradient, project, unit, wrong_log_odds
from riskgen.methods.interface import Batch, Models
from riskgen.methods.purifier import purified
from riskgen.runtime.tensors import as_saved
from riskgen.study.attacks import Bpda, DiffBpda, Joint

# The published step of 2/255 at a budget of 8/255.
STEP_SHARE = 1 / 4


def _copies(images: Tensor, batch: Batch, models: Models, count: int) -> list[Tensor]:
    # With no purifier there is no noise to average over.
    count = count if models.purifier else 1
    return [purified(models.purifier, images, batch.noise) for _ in range(count)]


def _mean_logits(images: Tensor, batch: Batch, models: Models, count: int) -> Tensor:
    logits = [models.classifier(copy) for copy in _copies(images, batch, models, count)]
    return torch.stack(logits).mean(0)


def bpda_eot(batch: Batch, models: Models, settings: Bpda) -> Tensor:
    """Climb the loss of the mean logits until a vote confirms a break (Hill et al. 2021)."""
    results = batch.inputs.clone()
    step = settings.step_size or STEP_SHARE * settings.eps
    seen: list[Tensor] = []

    def classify(at: Tensor) -> Tensor:
        seen.append(_mean_logits(at, batch, models, settings.copies))
        return seen[-1]

    for _ in range(settings.steps):
        images = results[batch.rows]
        direction = ascent(classify, images, batch).sign()
        broken = seen.pop().argmax(1) != batch.labels
        if broken.any():
            suspects = batch.select(broken)
            vote = _mean_logits(as_saved(images[broken]), suspects, models, settings.votes)
            broken[broken.clone()] = vote.argmax(1) != suspects.labels
        if broken.all():
            break
        batch = batch.select(~broken)
        moved = (images + step * direction)[~broken]
        results[batch.rows] = project(moved, batch.inputs, settings.eps)
    return results


def diff_bpda(batch: Batch, models: Models, settings: DiffBpda) -> Tensor:
    """Climb the average of each purified copy's own gradient (Blau et al. 2022)."""
    images = batch.inputs
    step = settings.step_size or 2.5 * settings.eps / settings.steps

    def loss(at: Tensor) -> Tensor:
        copies = _copies(at, batch, models, settings.copies)
        odds = torch.stack(
            [wrong_log_odds(models.classifier(each), batch.labels) for each in copies]
        )
        # The mean cross-entropy's gradient, over a factor common to the copies that may underflow.
        return F.logsigmoid(odds.detach()).softmax(0) * odds

    for _ in range(settings.steps):
        direction = unit(gradient(loss, images), 1, batch).sign()
        images = project(images + step * direction, batch.inputs, settings.eps)
    return images


def joint(batch: Batch, models: Models, settings: Joint) -> Tensor:
    """Take half a step along the purifier's change, and half up the loss.

    This is the full form of Yoon et al. 2021.
    """
    images = batch.inputs
    step = settings.step_size or STEP_SHARE * settings.eps
    for _ in range(settings.steps):
        copies = _copies(images, batch, models, settings.copies)
        change = torch.stack(copies).mean(0) - images
        slopes = torch.stack([ascent(models.classifier, copy, batch).sign() for copy in copies])
        direction = (change.sign() + slopes.sum(0).sign()) / 2
        images = project(images + step * direction, batch.inputs, settings.eps)
    return images

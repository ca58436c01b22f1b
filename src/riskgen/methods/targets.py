"""An attack aims at its target and at any `other_targets` at once."""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

from riskgen.methods.gradients import ascent, wrong_log_odds
from riskgen.methods.interface import Batch, Models
from riskgen.runtime.tensors import as_saved


def targets_of(models: Models) -> list[Callable[[Tensor], Tensor]]:
    return [models.classifier, *models.other_targets]


def joint_ascent(models: Models, images: Tensor, batch: Batch) -> Tensor:
    """Return the mean of the targets' directions, so that one with steep gradients drowns none."""
    return torch.stack([ascent(target, images, batch) for target in targets_of(models)]).mean(0)


def cross_entropy(models: Models, images: Tensor, labels: Tensor) -> Tensor:
    """Return each image's mean cross-entropy over the targets.

    It does not round to zero where they are sure.
    """
    odds = [wrong_log_odds(target(images), labels) for target in targets_of(models)]
    return F.softplus(torch.stack(odds)).mean(0)


def still_right(images: Tensor, batch: Batch, models: Models) -> Tensor:
    """Tell which images, once saved, some target would still classify correctly."""
    answers = torch.stack([target(as_saved(images)).argmax(1) for target in targets_of(models)])
    return (answers == batch.labels).any(0)

"""Two methods and a loss from outside the package. own-method.yaml runs them beside RiskyDiff."""

import torch
import torch.nn.functional as F
from torch import Tensor

from riskgen.methods.interface import Batch, Models
from riskgen.methods.riskydiff import unguided
from riskgen.study.methods import OwnGenerator, OwnMethod


def hardest_of(batch: Batch, models: Models, settings: OwnGenerator) -> Tensor:
    """A generator: of several unguided samples, keep the one with the highest loss."""
    tries = [
        unguided(batch.with_noise(f"try {number}"), models, settings).clamp(0, 1)
        for number in range(settings.tries)
    ]
    losses = [F.cross_entropy(models.classifier(x), batch.labels, reduction="none") for x in tries]
    return torch.stack(tries)[torch.stack(losses).argmax(0), torch.arange(len(batch))]


def margin(logits: Tensor, labels: Tensor) -> Tensor:
    """A loss for RiskyDiff: how far the likeliest other class leads the true one."""
    rival = logits.scatter(1, labels[:, None], -torch.inf).amax(1)
    return rival - logits.gather(1, labels[:, None])[:, 0]


def random_signs(batch: Batch, models: Models, settings: OwnMethod) -> Tensor:
    """An attack: noise as large as PGD's change, with no aim."""
    return batch.inputs + settings.eps * batch.noise.like(batch.inputs).sign()

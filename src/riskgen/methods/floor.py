"""The floor: unguided images plus bounded pixel noise, which needs no guided sampler at all."""

import math

import torch
from torch import Tensor

from riskgen.methods.gradients import gradient, unit, within_psnr, wrong_log_odds
from riskgen.methods.guidance import retakes_of
from riskgen.methods.interface import Batch, Models
from riskgen.methods.riskydiff import unguided
from riskgen.study.generators import Floor

# All the steps together are this many times as long as the bound, as is usual for PGD.
OVERSHOOT = 2.5


def floor(batch: Batch, models: Models, settings: Floor) -> Tensor:
    images = plain = unguided(batch, models, settings).clamp(0, 1)
    batch = batch.with_noise("retakes for guidance")
    bound = 10 ** (-settings.psnr / 20) * math.sqrt(plain[0].numel())

    def loss(at: Tensor) -> Tensor:
        views = retakes_of(at, batch, settings.retakes)
        return wrong_log_odds(models.classifier(torch.cat(views)), batch.labels.repeat(len(views)))

    for _ in range(settings.iterations):
        step = OVERSHOOT * bound / settings.iterations * unit(gradient(loss, images), 2, batch)
        images = within_psnr((images + step).clamp(0, 1), plain, settings.psnr)
    return images

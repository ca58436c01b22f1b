"""RiskyDiff's guidance: the gradient of Equation 3's score at a predicted clean latent."""

import math
from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

from riskgen.methods.gradients import unit, wrong_log_odds
from riskgen.methods.interface import Batch, Models
from riskgen.runtime.tensors import per_image
from riskgen.study.methods import RiskyDiff

Loss = Callable[[Tensor, Tensor], Tensor]  # logits and labels to a value for each image


def previews(models: Models, settings: RiskyDiff) -> bool:
    """Half the side costs a quarter to decode, where the classifier scales down anyway."""
    side = settings.size or models.unclip.size
    return settings.preview and side >= 2 * max(models.classifier.view.size)


@torch.enable_grad()
def risky_direction(
    clean: Tensor,
    batch: Batch,
    models: Models,
    settings: RiskyDiff,
    loss: Loss | None = None,
    step: int | None = None,
) -> tuple[Tensor, Tensor]:
    """A unit step for each latent, and which are not yet safely wrong. The others get no step.

    `step` numbers a denoising step, where shortcuts apply. A finishing step has none.
    """
    clean = clean.detach().requires_grad_()
    halved = step is not None and previews(models, settings)
    decoded = models.unclip.decode(F.avg_pool2d(clean, 2) if halved else clean).clamp(0, 1)
    images = decoded.detach().requires_grad_()

    odds = wrong_log_odds(logits := models.classifier(images), batch.labels)
    (slope,) = torch.autograd.grad((loss(logits, batch.labels) if loss else odds).sum(), images)
    odds = odds.detach()
    if settings.conformity and (step or 0) % settings.conformity_every == 0:
        match = models.unclip.image_encoder(images) * models.text_embeds[batch.labels]
        (conformity,) = torch.autograd.grad(match.sum(), images)
        if settings.balanced:
            slope = unit(slope, 2, batch) + settings.conformity * unit(conformity, 2, batch)
        elif loss:
            slope = slope + settings.conformity * conformity
        else:
            # Cross-entropy's slope in `odds` is 1 - p, and only its ratio to lambda matters.
            share = torch.sigmoid(F.logsigmoid(odds) - math.log(settings.conformity))
            slope = conformity.lerp(slope, per_image(share))

    # Scaled up before it enters the decoder, where half precision would flush it to zero.
    slope = slope / slope.abs().amax((1, 2, 3), keepdim=True).clamp_min(1e-30)
    direction = unit(torch.autograd.grad(decoded, clean, slope)[0], 2, batch)
    unfinished = torch.sigmoid(-odds) >= settings.stop_below
    return direction * per_image(unfinished), unfinished

"""RiskyDiff's guidance: the gradient of Equation 3's score at a predicted clean latent."""

import math
from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

from riskgen.evaluation.retakes import smoothly_retaken
from riskgen.methods.gradients import lead, unit, wrong_log_odds
from riskgen.methods.interface import Batch, Models
from riskgen.models.backbone import Decoder
from riskgen.runtime.tensors import per_image
from riskgen.study.generators import RiskyDiff

Loss = Callable[[Tensor, Tensor], Tensor]  # logits and labels to a value for each image
# The holder pulls until its log-odds for the label reach this.
HELD_ODDS = 3.0


@torch.enable_grad()
def risky_direction(
    clean: Tensor,
    batch: Batch,
    models: Models,
    settings: RiskyDiff,
    loss: Loss | None = None,
    step: int = 0,
    decode: Decoder | None = None,
) -> tuple[Tensor, Tensor]:
    """Return a step for each latent, and which still need one.

    A step shrinks from unit length to nothing as its image nears the margin.

    `step` numbers the denoising step. `decode` takes the place of the backbone's own decoder.
    """
    clean, backbone = clean.detach().requires_grad_(), models.backbone
    retakes = backbone.quick.retakes if settings.retakes is None else settings.retakes
    stop_below = backbone.quick.stop_below if settings.stop_below is None else settings.stop_below
    decoded = (decode or backbone.decode)(clean).clamp(0, 1)
    images = decoded.detach().requires_grad_()

    slope, odds, length = _against_targets(images, batch, models, retakes, stop_below, loss)
    conforms = settings.conformity and hasattr(models, "text_embeds")
    if conforms and step % settings.conformity_every == 0:
        match = models.latent.image_encoder(images) * models.text_embeds[batch.labels]
        (conformity,) = torch.autograd.grad(match.sum(), images)
        if settings.balanced:
            slope = unit(slope, 2, batch) + settings.conformity * unit(conformity, 2, batch)
        elif loss:
            slope = slope + settings.conformity * conformity
        else:
            # Cross-entropy's slope in `odds` is 1 - p, and only its ratio to lambda matters.
            share = torch.sigmoid(F.logsigmoid(odds) - math.log(settings.conformity))
            slope = conformity.lerp(slope, per_image(share))
    if models.holder and settings.hold:
        seen = retakes_of(images, batch, min(1, retakes))[0]
        held = -wrong_log_odds(models.holder(seen), batch.labels)
        pull = settings.hold * (1 - held.detach() / HELD_ODDS).clamp(0, 1)
        back = unit(torch.autograd.grad(held.sum(), images)[0], 2, batch)
        both = per_image(length) * unit(slope, 2, batch) + per_image(pull) * back
        length = both.flatten(1).norm(dim=1).clamp(max=1)
        slope = both.where(per_image(length > 0), slope)

    # Scaled up before it enters the decoder, where half precision would flush it to zero.
    slope = slope / slope.abs().amax((1, 2, 3), keepdim=True).clamp_min(1e-30)
    direction = unit(torch.autograd.grad(decoded, clean, slope)[0], 2, batch)
    return direction * per_image(length), length > 0


def retakes_of(images: Tensor, batch: Batch, count: int) -> list[Tensor]:
    """Return `count` retakes of the images, or with a count of zero, the images as they are."""
    return [smoothly_retaken(images, batch.noise) for _ in range(count)] or [images]


def _against_targets(
    images: Tensor, batch: Batch, models: Models, retakes: int, stop_below: float, loss: Loss | None
) -> tuple[Tensor, Tensor, Tensor]:
    """Return the loss's slope, the log-odds of an error, and the length of step still due."""
    views = retakes_of(images, batch, retakes)
    seen, labels = torch.cat(views), batch.labels.repeat(len(views))
    logits = [target(seen) for target in (models.classifier, *models.other_targets)]

    def by_target(measure: Loss) -> Tensor:
        values = torch.stack([measure(each, labels) for each in logits])
        return values.view(len(logits), len(views), -1).mean(1)

    odds, due = by_target(wrong_log_odds), _due(by_target(lead).detach(), stop_below)
    # Targets that are far from fooled count most.
    weights = (due + 1e-6) / (due + 1e-6).sum(0)
    (slope,) = torch.autograd.grad((weights * (by_target(loss) if loss else odds)).sum(), images)
    return slope, odds.detach().mean(0), due.amax(0)


def _due(leads: Tensor, stop_below: float) -> Tensor:
    """Return the share of a step that is still due.

    It goes from 1 while the true class is ahead, to 0 where that has `stop_below` against its
    rival.
    """
    if not stop_below:
        return torch.ones_like(leads)
    margin = math.log((1 - stop_below) / stop_below)
    return ((margin - leads) / max(1.0, margin)).clamp(0, 1)

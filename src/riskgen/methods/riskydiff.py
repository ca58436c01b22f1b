"""RiskyDiff's Algorithm 1, lines 8 to 15, and the shortcuts of the `fast` recipe."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from riskgen.methods.guidance import Loss, risky_direction
from riskgen.methods.interface import Batch, Models
from riskgen.models.schedule import Estimate
from riskgen.models.unclip import Condition, Unclip
from riskgen.study.methods import RiskyDiff, Unguided

PAPER_SCALE, PAPER_LATENT_VALUES = 10.0, 4 * 64 * 64


def riskydiff(
    batch: Batch, models: Models, settings: RiskyDiff, loss: Loss | None = None
) -> Tensor:
    unclip = models.unclip
    latents, condition = start(batch, unclip, settings)
    assert settings.scale != "auto", "the pilot settles this first"
    scale = default_scale(latents[0].numel()) if settings.scale is None else settings.scale

    def push(clean: Tensor, number: int) -> Tensor:
        if settings.finishing_steps and number == settings.steps - 1:
            return torch.zeros_like(clean)  # so little noise is left that a push would be lost
        return scale * risky_direction(clean, batch, models, settings, loss, number)[0]

    latents = denoise(unclip, latents, condition, settings, push if scale else None)

    # The last denoising steps can undo a push, so images that are not yet wrong get a few more.
    going = batch
    for _ in range(settings.finishing_steps if scale else 0):
        direction, unfinished = risky_direction(latents[going.rows], going, models, settings, loss)
        latents[going.rows] += scale * direction
        if not len(going := going.select(unfinished)):
            break
    return unclip.decode(latents)


def unguided(batch: Batch, models: Models, settings: Unguided) -> Tensor:
    unclip = models.unclip
    return unclip.decode(denoise(unclip, *start(batch, unclip, settings), settings))


def denoise(
    unclip: Unclip,
    latents: Tensor,
    condition: Condition,
    settings: Unguided,
    push: Callable[[Tensor, int], Tensor] | None = None,
) -> Tensor:
    for number, step in enumerate(unclip.steps(settings.steps)):
        cfg = settings.cfg if number < settings.cfg_share * settings.steps else 1.0
        estimate = unclip.estimate(latents, step, condition, cfg)
        if push:
            noise = estimate.noise - math.sqrt(1 - step.signal) * push(estimate.clean, number)
            estimate = Estimate.from_noise(latents, noise, step.signal)
        latents = estimate.at(step.next_signal)
    return latents


def default_scale(latent_values: int) -> float:
    """The step has unit norm, so the paper's s shrinks with the root of the latent's size."""
    return PAPER_SCALE * math.sqrt(latent_values / PAPER_LATENT_VALUES)


def start(batch: Batch, unclip: Unclip, settings: Unguided) -> tuple[Tensor, Condition]:
    embed_noise = batch.noise.stream("embedding noise").like(batch.inputs)
    latents = batch.noise.stream("latents").normal(*unclip.latent_shape(settings.size))
    return latents, unclip.condition(batch.prompts, batch.inputs, embed_noise)

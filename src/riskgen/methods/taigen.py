"""TAIGen's Algorithms 1 and 2, as one chain."""

from collections.abc import Callable

import torch
from torch import Tensor

from riskgen.methods.interface import Batch, Models
from riskgen.methods.masks import channel_masks, decoy_gradcam
from riskgen.methods.sampling import sample
from riskgen.methods.targets import joint_ascent, still_right
from riskgen.methods.through_denoiser import finished, through_denoiser
from riskgen.methods.warp import bounded
from riskgen.models.ddpm import to_signed, to_unit
from riskgen.models.schedule import Estimate, Step
from riskgen.study.attacks import Taigen

Observer = Callable[[int, Tensor], None]


def taigen(
    batch: Batch, models: Models, settings: Taigen, observe: Observer | None = None
) -> Tensor:
    batch = batch.with_noise("chain")
    if settings.through_denoiser:
        return through_denoiser(batch, models, settings)
    ddpm, results = models.ddpm, batch.inputs.clone()
    noisy = ddpm.noised(to_signed(batch.inputs), settings.t, batch.noise.like(batch.inputs))
    decoy_map = decoy_gradcam(models.classifier, batch, settings) if settings.eps else noisy
    attention: list[Tensor] = []

    def attacks(t: int) -> bool:
        return settings.eps > 0 and settings.window[0] >= t >= settings.window[1]

    def denoiser(latents: Tensor, step: Step) -> Estimate:
        nonlocal attention
        looks = attacks(step.timestep + 1) and settings.attention_channels != "none"
        with ddpm.attention(settings.attention_blocks if looks else None) as attention:
            return ddpm.estimate(latents, step.timestep + 1)

    def attack(latents: Tensor, estimate: Estimate, number: int) -> Tensor:
        nonlocal batch, decoy_map
        if attacks(t := settings.t - number):
            attacked = momentum_sign_steps(latents, batch, models, settings)
            latents = latents.where(channel_masks(attention, decoy_map, settings), attacked)
        if observe:
            observe(t - 1, latents)
        if not settings.early_stopping:
            return latents
        results[batch.rows] = bounded(to_unit(estimate.clean), batch, settings)
        going = still_right(results[batch.rows], batch, models)
        decoy_map, batch = decoy_map[going], batch.select(going)
        return latents[going]

    steps = ddpm.chain(settings.t)
    last = sample(denoiser, noisy, steps, draw=lambda like: batch.noise.like(like), nudge=attack)
    return finished(results, last, batch, models, settings) if len(last) else results


def momentum_sign_steps(latents: Tensor, batch: Batch, models: Models, settings: Taigen) -> Tensor:
    """Take the sign steps with momentum of Equation 6."""
    velocity = torch.zeros_like(latents)
    for _ in range(settings.iterations):
        velocity = velocity + joint_ascent(models, to_unit(latents), batch)
        latents = latents + settings.eps / settings.iterations * velocity.sign()
        # Capped, or a momentum above 1 would overflow in a long run.
        velocity = (settings.momentum * velocity).clamp(-1e30, 1e30)
    return latents


def reconstruction(batch: Batch, models: Models, settings: Taigen) -> Tensor:
    return taigen(batch, models, settings.model_copy(update={"eps": 0.0}))

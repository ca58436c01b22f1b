"""TAIGen's Algorithms 1 and 2, as one chain."""

import torch
from torch import Tensor

from riskgen.methods.gradients import ascent
from riskgen.methods.interface import Batch, Models
from riskgen.methods.masks import channel_masks, decoy_gradcam
from riskgen.methods.through_denoiser import (
    Observer,
    bounded,
    finished,
    still_right,
    through_denoiser,
)
from riskgen.models.ddpm import to_signed, to_unit
from riskgen.study.methods import Taigen


def taigen(
    batch: Batch, models: Models, settings: Taigen, observe: Observer | None = None
) -> Tensor:
    batch = batch.with_noise("chain")
    if settings.through_denoiser:
        return through_denoiser(batch, models, settings, observe)
    ddpm, results = models.ddpm, batch.inputs.clone()
    sample = ddpm.noised(to_signed(batch.inputs), settings.t, batch.noise.like(batch.inputs))
    decoy_map = decoy_gradcam(models.classifier, batch, settings) if settings.eps else sample

    for t in settings.levels:
        attacks = settings.eps > 0 and settings.window[0] >= t >= settings.window[1]
        looks = attacks and settings.attention_channels != "none"
        with ddpm.attention(settings.attention_blocks if looks else None) as attention:
            estimate = ddpm.estimate(sample, t)
        sample = ddpm.reverse(estimate, t, batch.noise.like(sample))
        if attacks:
            attacked = momentum_sign_steps(sample, batch, models, settings)
            sample = sample.where(channel_masks(attention, decoy_map, settings), attacked)
        if observe:
            observe(t - 1, sample)
        if settings.early_stopping:
            results[batch.rows] = bounded(to_unit(estimate.clean), batch, settings)
            if not (going := still_right(results, batch, models)).any():
                return results
            sample, decoy_map, batch = sample[going], decoy_map[going], batch.select(going)
    return finished(results, sample, batch, models, settings)


def momentum_sign_steps(sample: Tensor, batch: Batch, models: Models, settings: Taigen) -> Tensor:
    """Equation 6."""
    velocity = torch.zeros_like(sample)
    for _ in range(settings.iterations):
        velocity = velocity + ascent(models.classifier, to_unit(sample), batch)
        sample = sample + settings.eps / settings.iterations * velocity.sign()
        # Capped, or a momentum above 1 would overflow in a long run.
        velocity = (settings.momentum * velocity).clamp(-1e30, 1e30)
    return sample


def reconstruction(batch: Batch, models: Models, settings: Taigen) -> Tensor:
    return taigen(batch, models, settings.model_copy(update={"eps": 0.0}))

"""TAIGen's Algorithms 1 and 2 as one chain, and the step of our own recipes."""

from collections.abc import Callable

import torch
from torch import Tensor

from riskgen.methods.gradients import ascent, project, unit, within_psnr
from riskgen.methods.interface import Batch, Models
from riskgen.methods.masks import channel_masks, decoy_gradcam
from riskgen.models.ddpm import to_signed, to_unit
from riskgen.runtime.tensors import as_saved
from riskgen.study.methods import Taigen

# A finishing step's share of `eps`, and the same for images that resist the first ones.
FINISHING_SHARE, FALLBACK_SHARE = 1 / 6, 1 / 2


def taigen(
    batch: Batch,
    models: Models,
    settings: Taigen,
    observe: Callable[[int, Tensor], None] | None = None,
) -> Tensor:
    """`carried` is what a step keeps for each image besides its sample."""
    batch = batch.with_noise("chain")
    results, start = batch.inputs.clone(), to_signed(batch.inputs)
    step: Callable[..., tuple[Tensor, Tensor, Tensor]]
    if settings.through_denoiser:
        step, sample, carried = denoiser_step, start, torch.zeros_like(start)
    else:
        step, sample = chain_step, models.ddpm.noised(start, settings.t, batch.noise.like(start))
        carried = decoy_gradcam(models.classifier, batch, settings) if settings.eps else start

    for t in settings.levels:
        sample, clean, carried = step(t, sample, carried, batch, models, settings)
        results[batch.rows] = bounded(to_unit(clean), batch, settings)
        if observe:
            observe(t - 1, sample)
        if settings.early_stopping:
            going = models.classifier(as_saved(results[batch.rows])).argmax(1) == batch.labels
            if not going.any():
                return results
            sample, carried, batch = sample[going], carried[going], batch.select(going)

    results[batch.rows] = finished(sample, batch, models, settings, FINISHING_SHARE)
    if settings.fallback_psnr and settings.eps:
        going = models.classifier(as_saved(results[batch.rows])).argmax(1) == batch.labels
        if len(batch := batch.select(going)):
            looser = settings.model_copy(update={"psnr": settings.fallback_psnr})
            start = to_signed(results[batch.rows])
            results[batch.rows] = finished(start, batch, models, looser, FALLBACK_SHARE)
    return results


def reconstruction(batch: Batch, models: Models, settings: Taigen) -> Tensor:
    return taigen(batch, models, settings.model_copy(update={"eps": 0.0}))


def chain_step(
    t: int, sample: Tensor, decoy_map: Tensor, batch: Batch, models: Models, settings: Taigen
) -> tuple[Tensor, Tensor, Tensor]:
    """The paper's step: reverse diffusion, then in the window Equation 6 and the masked blend."""
    attacks = settings.eps > 0 and settings.window[0] >= t >= settings.window[1]
    looks = attacks and settings.attention_channels != "none"
    with models.ddpm.attention(settings.attention_blocks if looks else None) as attention:
        estimate = models.ddpm.estimate(sample, t)
    sample = attacked = models.ddpm.reverse(estimate, t, batch.noise.like(sample))
    if attacks:
        velocity = torch.zeros_like(sample)
        for _ in range(settings.iterations):
            velocity = velocity + ascent(models.classifier, to_unit(attacked), batch)
            attacked = attacked + settings.eps / settings.iterations * velocity.sign()
            # Capped, or a momentum above 1 would overflow in a long run.
            velocity = (settings.momentum * velocity).clamp(-1e30, 1e30)
        sample = sample.where(channel_masks(attention, decoy_map, settings), attacked)
    return sample, estimate.clean, decoy_map


def denoiser_step(
    t: int, image: Tensor, velocity: Tensor, batch: Batch, models: Models, settings: Taigen
) -> tuple[Tensor, Tensor, Tensor]:
    """Attack the denoised image, then pull that change back through the denoiser.

    What comes back is the part of the change that denoising keeps. The image itself is never
    replaced by a denoised one, so none of its detail is lost.
    """
    if not settings.eps:
        return image, image, velocity
    with torch.enable_grad():
        start = image.detach().requires_grad_()
        noisy = models.ddpm.noised(start, t, batch.noise.like(image))
        clean = models.ddpm.estimate_in_tiles(noisy, t).clean
    change = torch.zeros_like(image)
    for _ in range(settings.iterations):
        slope = ascent(models.classifier, to_unit(clean + change), batch)
        change = change + settings.eps / settings.iterations * _unit_rms(slope)
    (kept,) = torch.autograd.grad(clean, start, _unit_rms(change))
    velocity = settings.momentum * velocity + unit(kept, 2, batch)
    image = _moved(image, velocity, settings.eps, batch, settings)
    return image, image, velocity


def finished(
    sample: Tensor, batch: Batch, models: Models, settings: Taigen, share: float
) -> Tensor:
    """A few small steps on the image itself, since the classifier sees it undenoised."""
    velocity = torch.zeros_like(sample)
    for _ in range(settings.finishing_steps if settings.eps else 0):
        velocity = settings.momentum * velocity + ascent(models.classifier, to_unit(sample), batch)
        sample = _moved(sample, velocity, share * settings.eps, batch, settings)
    return bounded(to_unit(sample), batch, settings)


def bounded(images: Tensor, batch: Batch, settings: Taigen) -> Tensor:
    return project(within_psnr(images, batch.inputs, settings.psnr), batch.inputs, settings.bound)


def _moved(image: Tensor, direction: Tensor, size: float, batch: Batch, settings: Taigen) -> Tensor:
    return to_signed(bounded(to_unit(image + size * _unit_rms(direction)), batch, settings))


def _unit_rms(direction: Tensor) -> Tensor:
    """As long as a step of signs, but free to spend more on the pixels that matter."""
    return direction / direction.square().mean((1, 2, 3), keepdim=True).sqrt().clamp_min(1e-20)

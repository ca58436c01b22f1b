"""The steps of our own TAIGen recipes, `fast` and `through-purifier`."""

from collections.abc import Callable

import torch
from torch import Tensor

from riskgen.methods.gradients import ascent, project, unit, within_psnr
from riskgen.methods.interface import Batch, Models
from riskgen.models.ddpm import to_signed, to_unit
from riskgen.runtime.tensors import as_saved
from riskgen.study.attacks import Taigen

Observer = Callable[[int, Tensor], None]
# A finishing step's share of `eps`, and the same for images that resist the first ones.
FINISHING_SHARE, FALLBACK_SHARE = 1 / 6, 1 / 2


def through_denoiser(
    batch: Batch, models: Models, settings: Taigen, observe: Observer | None
) -> Tensor:
    """The image is never replaced by a denoised one, so none of its detail is lost."""
    results, image = batch.inputs.clone(), to_signed(batch.inputs)
    velocity = torch.zeros_like(image)
    for t in settings.levels:
        if settings.eps:
            kept = _change_that_denoising_keeps(image, t, batch, models, settings)
            velocity = settings.momentum * velocity + unit(kept, 2, batch)
            image = _moved(image, velocity, settings.eps, batch, settings)
        if observe:
            observe(t - 1, image)
        if settings.early_stopping:
            results[batch.rows] = bounded(to_unit(image), batch, settings)
            if not (going := still_right(results, batch, models)).any():
                return results
            image, velocity, batch = image[going], velocity[going], batch.select(going)
    return finished(results, image, batch, models, settings)


def _change_that_denoising_keeps(
    image: Tensor, t: int, batch: Batch, models: Models, settings: Taigen
) -> Tensor:
    """Attack the denoised image, then pull that change back through the denoiser."""
    with torch.enable_grad():
        start = image.detach().requires_grad_()
        noisy = models.ddpm.noised(start, t, batch.noise.like(image))
        clean = models.ddpm.estimate_in_tiles(noisy, t).clean
    change = torch.zeros_like(image)
    for _ in range(settings.iterations):
        slope = ascent(models.classifier, to_unit(clean + change), batch)
        change = change + settings.eps / settings.iterations * _unit_rms(slope)
    return torch.autograd.grad(clean, start, _unit_rms(change))[0]


def finished(
    results: Tensor, sample: Tensor, batch: Batch, models: Models, settings: Taigen
) -> Tensor:
    """A few small steps on the image itself, since the classifier sees it undenoised."""
    results[batch.rows] = _small_steps(sample, batch, models, settings, FINISHING_SHARE)
    may_loosen = settings.fallback_psnr and settings.eps
    if may_loosen and len(batch := batch.select(still_right(results, batch, models))):
        looser = settings.model_copy(update={"psnr": settings.fallback_psnr})
        start = to_signed(results[batch.rows])
        results[batch.rows] = _small_steps(start, batch, models, looser, FALLBACK_SHARE)
    return results


def _small_steps(
    sample: Tensor, batch: Batch, models: Models, settings: Taigen, share: float
) -> Tensor:
    velocity = torch.zeros_like(sample)
    for _ in range(settings.finishing_steps if settings.eps else 0):
        velocity = settings.momentum * velocity + ascent(models.classifier, to_unit(sample), batch)
        sample = _moved(sample, velocity, share * settings.eps, batch, settings)
    return bounded(to_unit(sample), batch, settings)


def still_right(results: Tensor, batch: Batch, models: Models) -> Tensor:
    return models.classifier(as_saved(results[batch.rows])).argmax(1) == batch.labels


def bounded(images: Tensor, batch: Batch, settings: Taigen) -> Tensor:
    return project(within_psnr(images, batch.inputs, settings.psnr), batch.inputs, settings.bound)


def _moved(image: Tensor, direction: Tensor, size: float, batch: Batch, settings: Taigen) -> Tensor:
    return to_signed(bounded(to_unit(image + size * _unit_rms(direction)), batch, settings))


def _unit_rms(direction: Tensor) -> Tensor:
    """As long as a step of signs, but free to spend more on the pixels that matter."""
    return direction / direction.square().mean((1, 2, 3), keepdim=True).sqrt().clamp_min(1e-20)

"""The steps of our own TAIGen recipes, `fast` and `through-purifier`."""

from collections.abc import Callable, Iterator
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor

from riskgen.methods.gradients import unit
from riskgen.methods.interface import Batch, Models
from riskgen.methods.targets import joint_ascent, still_right
from riskgen.methods.warp import bounded, shrinking_steps, unit_rms, warped_ascent
from riskgen.models.ddpm import Ddpm, to_signed, to_unit
from riskgen.runtime.noise import Noise
from riskgen.runtime.resampling import resized
from riskgen.study.attacks import PHOTO_SIDE, Taigen

Direction = Callable[[Tensor, Batch], Tensor]  # in which to move a sample on [-1, 1]
# A finishing step's share of `eps`, and the same for images that resist the first ones.
FINISHING_SHARE, FALLBACK_SHARE = 1 / 6, 1 / 2
# `warp`'s steps are shares of its whole change, which is this many times `fast`'s `eps`.
WHOLE_CHANGE = 1.5


def through_denoiser(batch: Batch, models: Models, settings: Taigen) -> Tensor:
    """Attack each image with changes that denoising keeps.

    The image is never replaced by a denoised one, so none of its detail is lost.
    """
    results, image = batch.inputs.clone(), to_signed(batch.inputs)
    velocity = torch.zeros_like(image)
    warps = settings.warp_steps if min(image.shape[2:]) >= PHOTO_SIDE else 0
    steps = [*_steps(warps, models, settings)] if settings.eps else []
    for number, (direction, size) in enumerate(steps, 1):
        velocity = settings.momentum * velocity + direction(image, batch)
        image = _moved(image, velocity, size, batch, settings)
        # Finishing steps would trade some of what the warped ones gained for the target alone.
        if settings.early_stopping or (warps and number == len(steps)):
            results[batch.rows] = bounded(to_unit(image), batch, settings)
            if not (going := still_right(results[batch.rows], batch, models)).any():
                return results
            image, velocity, batch = image[going], velocity[going], batch.select(going)
    return finished(results, image, batch, models, settings)


def _steps(warps: int, models: Models, settings: Taigen) -> Iterator[tuple[Direction, float]]:
    """Yield each step's direction and size: through the denoiser, then so many of `warp`'s."""

    def on_a_warped_copy(image: Tensor, batch: Batch) -> Tensor:
        return warped_ascent(to_unit(image), batch, models)

    for number in range(len(settings.levels)):
        kept = partial(
            _change_that_denoising_keeps, number=number, models=models, settings=settings
        )
        yield kept, settings.eps
    for share in shrinking_steps(warps):
        yield on_a_warped_copy, share * WHOLE_CHANGE * settings.eps


def _change_that_denoising_keeps(
    image: Tensor, batch: Batch, number: int, models: Models, settings: Taigen
) -> Tensor:
    """Attack the denoised image, then pull that change back through the denoiser."""
    with torch.enable_grad():
        start = image.detach().requires_grad_()
        clean = _denoised(start, number, models.ddpm, batch.noise, settings)
    change = torch.zeros_like(image)
    for _ in range(settings.iterations):
        slope = joint_ascent(models, to_unit(clean + change), batch)
        change = change + settings.eps / settings.iterations * unit_rms(slope)
    return unit(torch.autograd.grad(clean, start, unit_rms(change))[0], 2, batch)


def _denoised(image: Tensor, number: int, ddpm: Ddpm, noise: Noise, settings: Taigen) -> Tensor:
    """Return the image after noise and one pass of the denoiser, at the level of step `number`."""
    t, size = settings.levels[number], image.shape[2:]
    if not ddpm.is_far_smaller_than(image):
        return ddpm.estimate(ddpm.noised(image, t, noise.like(image)), t).clean
    if settings.tiles:
        # The grid moves at each step, or its seams would add up.
        offset = number * ddpm.size // len(settings.levels)
        return ddpm.estimate_in_tiles(ddpm.noised(image, t, noise.like(image)), t, offset).clean
    smaller = [round(side * ddpm.size / min(size)) for side in size]
    small = resized(image, smaller)
    clean = ddpm.estimate(ddpm.noised(small, t, noise.like(small)), t).clean
    return image + F.interpolate(clean - small, size, mode="bilinear")


def finished(
    results: Tensor, sample: Tensor, batch: Batch, models: Models, settings: Taigen
) -> Tensor:
    """Take a few small steps on the image itself, since the classifier sees it undenoised."""
    results[batch.rows] = _small_steps(sample, batch, models, settings, FINISHING_SHARE)
    may_loosen = settings.fallback_psnr and settings.eps
    if may_loosen and len(batch := batch.select(still_right(results[batch.rows], batch, models))):
        looser = settings.model_copy(update={"psnr": settings.fallback_psnr})
        start = to_signed(results[batch.rows])
        results[batch.rows] = _small_steps(start, batch, models, looser, FALLBACK_SHARE)
    return results


def _small_steps(
    sample: Tensor, batch: Batch, models: Models, settings: Taigen, share: float
) -> Tensor:
    velocity = torch.zeros_like(sample)
    for _ in range(settings.finishing_steps if settings.eps else 0):
        velocity = settings.momentum * velocity + joint_ascent(models, to_unit(sample), batch)
        sample = _moved(sample, velocity, share * settings.eps, batch, settings)
    return bounded(to_unit(sample), batch, settings)


def _moved(image: Tensor, direction: Tensor, size: float, batch: Batch, settings: Taigen) -> Tensor:
    return to_signed(bounded(to_unit(image + size * unit_rms(direction)), batch, settings))

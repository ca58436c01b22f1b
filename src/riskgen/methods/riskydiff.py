"""RiskyDiff's Algorithm 1, lines 8 to 15, and the `fast` recipe's changes to it."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from riskgen.methods.guidance import Loss, risky_direction
from riskgen.methods.interface import Batch, Models
from riskgen.methods.sampling import sample
from riskgen.models.backbone import Backbone, Decoder
from riskgen.models.schedule import Estimate, Step
from riskgen.study.generators import RiskyDiff, Unguided

PAPER_SCALE, PAPER_LATENT_VALUES = 10.0, 4 * 64 * 64


class Course(NamedTuple):
    """A course says how a batch is to be denoised."""

    condition: Any
    steps: list[Step]
    draw: Callable[[Tensor], Tensor] = torch.randn_like


def riskydiff(
    batch: Batch, models: Models, settings: RiskyDiff, loss: Loss | None = None
) -> Tensor:
    backbone = models.backbone
    latents, course = start(batch, backbone, settings)
    assert settings.scale != "auto", "the pilot settles this first"
    scale = settings.scale
    if scale is None:
        scale = usual_scale(latents[0].numel(), backbone, settings)
    batch = batch.with_noise("retakes for guidance")

    decode: Decoder = backbone.decode
    if settings.preview:
        decode = partial(backbone.preview, least_side=max(models.classifier.view.size))

    def push(clean: Tensor, number: int) -> Tensor:
        if settings.finishing_steps and number == len(course.steps) - 1:
            return torch.zeros_like(clean)  # the first finishing step takes its place
        return scale * risky_direction(clean, batch, models, settings, loss, number, decode)[0]

    latents = denoise(backbone, latents, course, settings, push if scale else None, settings.direct)
    if scale and settings.finishing_steps:
        return finished(latents, batch, models, settings, loss, scale)
    return backbone.decode(latents)


def finished(
    latents: Tensor,
    batch: Batch,
    models: Models,
    settings: RiskyDiff,
    loss: Loss | None,
    scale: float,
) -> Tensor:
    """Decode the images, after more pushes for those short of the margin: denoising can undo one.

    With a tiny decoder the full one runs once. What the tiny one misses of that picture is added
    to all that it decodes, so the image that is pushed against is the image that is saved.
    """
    decoder: Decoder = models.backbone.decode
    missed = latents.new_zeros(len(latents), 1, 1, 1)
    if settings.preview and (tiny := models.backbone.tiny_decoder):
        decoder, missed = tiny, decoder(latents) - tiny(latents)

    def decode(some: Tensor) -> Tensor:
        return decoder(some) + missed[batch.rows]

    for _ in range(settings.finishing_steps):
        direction, unfinished = risky_direction(
            latents[batch.rows], batch, models, settings, loss, decode=decode
        )
        latents[batch.rows] += scale * direction
        # The host waits for the device here, which costs less than pushing finished images.
        if not len(batch := batch.select(unfinished)):
            break
    return decoder(latents) + missed


def unguided(batch: Batch, models: Models, settings: Unguided) -> Tensor:
    backbone = models.backbone
    return backbone.decode(denoise(backbone, *start(batch, backbone, settings), settings))


def start(batch: Batch, backbone: Backbone, settings: Unguided) -> tuple[Tensor, Course]:
    """Return the first latents and the course from there.

    They are pure noise, or where the batch holds images, those images noised part of the way.
    """
    count, from_images = settings.steps, batch.inputs.ndim == 4
    usual = max(backbone.strength, settings.least_strength)
    strength = (settings.strength or usual) if from_images else 1.0
    steps = backbone.steps(count, strength) if count else backbone.quick_steps(strength)
    if from_images:
        clean = backbone.encode(batch.inputs)
        latents = Estimate(clean, batch.noise.stream("latents").like(clean)).at(steps[0].signal)
    else:
        latents = pure_noise(batch, backbone, settings.size, steps)
    condition = backbone.condition_for(batch.prompts, batch.inputs, batch.noise)
    return latents, Course(condition, steps, batch.noise.stream("steps").like)


def pure_noise(batch: Batch, backbone: Backbone, size: int | None, steps: list[Step]) -> Tensor:
    noise = batch.noise.stream("latents").normal(*backbone.latent_shape(size))
    return backbone.pure_noise(noise, steps[0])


def denoise(
    backbone: Backbone,
    latents: Tensor,
    course: Course,
    settings: Unguided,
    push: Callable[[Tensor, int], Tensor] | None = None,
    direct: bool = False,
) -> Tensor:
    """Denoise the latents along the course.

    `push` gets the predicted clean latents and returns the way they should move.

    The paper takes that from the predicted noise, so it fades with the noise. `direct` adds it to
    the clean latents.
    """
    steps = course.steps

    def pushed(estimate: Estimate, number: int) -> Estimate:
        assert push
        way, signal = push(estimate.clean, number), steps[number].signal
        if direct:
            return Estimate(estimate.clean + way, estimate.noise)
        noise = estimate.noise - math.sqrt(1 - signal) * way
        return Estimate.from_noise(estimate.at(signal), noise, signal)

    with_cfg = steps[: math.ceil(settings.cfg_share * len(steps))]
    cfg_from = with_cfg[-1].timestep if with_cfg else steps[0].timestep + 1
    denoiser = backbone.denoiser(course.condition, settings.cfg, cfg_from)
    return sample(denoiser, latents, steps, draw=course.draw, push=pushed if push else None)


def usual_scale(latent_values: int, backbone: Backbone, settings: RiskyDiff) -> float:
    """Return the default guidance scale.

    The step has unit norm, so its scale grows with the root of the latent's size.
    """
    if settings.direct:
        return backbone.quick.push * math.sqrt(latent_values)
    return PAPER_SCALE * math.sqrt(latent_values / PAPER_LATENT_VALUES)

"""PGD (Madry et al. 2018), MI-FGSM (Dong et al. 2018) and AdaMSI-FGM (Long et al. 2024)."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from riskgen.methods.gradients import gradient, project, unit
from riskgen.methods.interface import Batch, Models
from riskgen.methods.targets import cross_entropy, joint_ascent
from riskgen.study.attacks import AdaMsi, MiFgsm, Pgd

# The published step of 0.1/255 at a budget of 4/255.
ADAMSI_STEP_SHARE = 1 / 40


def pgd(batch: Batch, models: Models, settings: Pgd) -> Tensor:
    images, eps = batch.inputs, settings.eps
    if settings.random_start:
        images = project(
            images + eps * (2 * batch.noise.uniform(*images.shape[1:]) - 1), images, eps
        )
    step = settings.step_size or 2.5 * eps / settings.steps
    for _ in range(settings.steps):
        direction = joint_ascent(models, images, batch).sign()
        images = project(images + step * direction, batch.inputs, eps)
    return images


def mifgsm(batch: Batch, models: Models, settings: MiFgsm) -> Tensor:
    return with_momentum(lambda images: joint_ascent(models, images, batch), batch, settings)


def with_momentum(direction: Callable[[Tensor], Tensor], batch: Batch, settings: MiFgsm) -> Tensor:
    """Take MI-FGSM's steps, along any direction of unit L1 norm."""
    images, velocity = batch.inputs, torch.zeros_like(batch.inputs)
    step = settings.step_size or settings.eps / settings.steps
    for _ in range(settings.steps):
        velocity = settings.momentum * velocity + direction(images)
        images = project(images + step * velocity.sign(), batch.inputs, settings.eps)
    return images


def adamsi(batch: Batch, models: Models, settings: AdaMsi) -> Tensor:
    """Run AdaMSI-FGM. Its rule uses the gradient's length, so it climbs cross-entropy itself."""
    images = previous = batch.inputs
    step = settings.step_size or ADAMSI_STEP_SHARE * settings.eps
    mean_square, last_size = torch.zeros_like(images), images.new_zeros(1)
    for t in range(1, settings.steps + 1):
        slope = gradient(lambda at: cross_entropy(models, at, batch.labels), images)
        unit(slope, 1, batch)  # counts zero gradients
        mean_square = mean_square.lerp(slope.square(), 1 / t)
        size = 0.6 ** (t / 2) * slope.abs().sum((1, 2, 3), keepdim=True)
        move = step * slope / (mean_square.sqrt() + 1e-16 / math.sqrt(t))
        move = move + last_size / (size + 1) * (images - previous)
        previous, images, last_size = (
            images,
            project(images + move, batch.inputs, settings.eps),
            size,
        )
    return images

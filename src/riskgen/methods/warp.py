"""Our attack for photographs: many short steps, each against a newly warped copy of the image.

A change that fools the target however the picture is zoomed, turned and bent does not rest on
that target's grid of pixels, so other models tend to fall for it too.
"""

import math

import torch
import torch.nn.functional as F
from torch import Tensor
from torchvision.transforms.v2.functional import gaussian_blur

from riskgen.methods.gradients import project, within_psnr
from riskgen.methods.interface import Batch, Models
from riskgen.methods.targets import joint_ascent, still_right
from riskgen.runtime.noise import Noise
from riskgen.runtime.resampling import resampled
from riskgen.study.attacks import Taigen, Warp

# The most that a copy differs by, at a short side of FULL_SIDE. Smaller images bear less.
# Zoom and stretch are logarithms; shift and bend are shares of the side.
FULL_SIDE = 224
ZOOM, STRETCH, DEGREES, SHIFT, BEND = 0.45, 0.15, 20.0, 0.075, 0.1
KNOTS = 3  # on each axis: the points that are moved to bend a copy
BLUR = 0.8  # of the gradient, in pixels at FULL_SIDE
# The first and the last step, as shares of the whole change that `psnr` allows.
FIRST_STEP, LAST_STEP = 0.3, 0.03
PLAIN_STEPS, PLAIN_STEP = 10, 0.2


def warp(batch: Batch, models: Models, settings: Warp) -> Tensor:
    images, velocity = batch.inputs, torch.zeros_like(batch.inputs)
    allowed = 10 ** (-settings.psnr / 20)
    for share in shrinking_steps(settings.steps):
        velocity = settings.momentum * velocity + warped_ascent(images, batch, models)
        images = bounded(images + share * allowed * unit_rms(velocity), batch, settings)
    # A target that minds where things are may not be fooled by what fooled it on the copies.
    for _ in range(PLAIN_STEPS):
        if not (right := still_right(images, batch, models)).any():
            break
        rest = batch.select(right)
        step = PLAIN_STEP * allowed * unit_rms(joint_ascent(models, images[right], rest))
        images[right] = bounded(images[right] + step, rest, settings)
    return images


def shrinking_steps(count: int) -> list[float]:
    """Return the steps' lengths.

    Long steps find a direction, and short ones average the copies' noise away.
    """
    return torch.linspace(FIRST_STEP, LAST_STEP, count).tolist()


@torch.enable_grad()
def warped_ascent(images: Tensor, batch: Batch, models: Models) -> Tensor:
    """Return the direction in which the loss of one warped copy rises, with a mean square of 1."""
    images = images.detach().requires_grad_()
    copy = warped(images, batch.noise)
    (slope,) = torch.autograd.grad(copy, images, unit_rms(joint_ascent(models, copy, batch)))
    # Models share less of the finest detail.
    sigma = BLUR * min(images.shape[2:]) / FULL_SIDE
    slope = gaussian_blur(slope, 2 * round(2.5 * sigma) + 1, sigma)
    # Halfway to the sign: the change spreads out, where the gradient itself would leave blots.
    return unit_rms(slope.sign() * slope.abs().sqrt())


def warped(images: Tensor, noise: Noise) -> Tensor:
    """Zoom, stretch, turn, shift and smoothly bend the images. Mirror images fill the gaps."""
    count, _, height, width = images.shape
    strength = min(1.0, math.sqrt(min(height, width) / FULL_SIDE))
    zoom, stretch, turn, across, down = (strength * (2 * noise.uniform(5) - 1)).unbind(1)
    wide, tall = (ZOOM * zoom + STRETCH * stretch).exp(), (ZOOM * zoom - STRETCH * stretch).exp()
    angle, aspect = math.radians(DEGREES) * turn, height / width
    # The grid spans 2 on each axis, whatever that axis's length in pixels.
    columns = [wide * angle.cos(), -tall * angle.sin() * aspect, 2 * SHIFT * across]
    rows = [wide * angle.sin() / aspect, tall * angle.cos(), 2 * SHIFT * down]
    affine = torch.stack(columns + rows, 1).view(count, 2, 3)
    knots = F.affine_grid(affine, [count, 1, KNOTS, KNOTS], align_corners=True).permute(0, 3, 1, 2)
    knots = knots + 2 * BEND * strength * (2 * noise.uniform(2, KNOTS, KNOTS) - 1)
    grid = F.interpolate(knots, (height, width), mode="bilinear", align_corners=True)
    return resampled(images, grid.permute(0, 2, 3, 1), beyond="reflection")


def bounded(images: Tensor, batch: Batch, settings: Warp | Taigen) -> Tensor:
    return project(within_psnr(images, batch.inputs, settings.psnr), batch.inputs, settings.bound)


def unit_rms(direction: Tensor) -> Tensor:
    """Scale each direction to a mean square of 1.

    It is then as long as a step of signs, but free to spend more on the pixels that matter.
    """
    return direction / direction.square().mean((1, 2, 3), keepdim=True).sqrt().clamp_min(1e-20)

"""A retake is the picture taken again: slightly shifted, turned, zoomed and lit, and compressed."""

import math
from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

from riskgen.models.classifier import LUMA, predicted
from riskgen.runtime.noise import Noise
from riskgen.runtime.resampling import resampled
from riskgen.runtime.tensors import compressed, per_image

SHIFT, DEGREES, ZOOM, LIGHT, JPEG_QUALITY = 0.04, 3.0, 0.04, 0.05, 95
RETAKES, LEAST_WRONG = 8, 6


def moved(images: Tensor, noise: Noise, mode: str) -> Tensor:
    """Shift, turn, zoom and light the images, which is all of a retake but its compression."""
    turn, zoom, across, down, light = (2 * noise.uniform(5) - 1).unbind(1)
    angle, shrink = math.radians(DEGREES) * turn, 1 / (1 + ZOOM * zoom)
    cos, sin, aspect = shrink * angle.cos(), shrink * angle.sin(), images.shape[2] / images.shape[3]
    # The grid spans 2 on each axis, whatever that axis's length in pixels.
    rows = [cos, -sin * aspect, 2 * SHIFT * across, sin / aspect, cos, 2 * SHIFT * down]
    grid = F.affine_grid(torch.stack(rows, 1).view(-1, 2, 3), [*images.shape], align_corners=False)
    return (resampled(images, grid, mode, "border") * per_image(1 + LIGHT * light)).clamp(0, 1)


def retaken(images: Tensor, noise: Noise) -> Tensor:
    return compressed(moved(images, noise, "bicubic"), JPEG_QUALITY)


def smoothly_retaken(images: Tensor, noise: Noise) -> Tensor:
    """Return a retake that has a gradient.

    Of JPEG it has what matters most: colour at half the resolution.
    """
    taken = moved(images, noise, "bilinear")
    red, green, blue = taken.split(1, 1)
    grey = LUMA[0] * red + LUMA[1] * green + LUMA[2] * blue
    colour = F.avg_pool2d(taken - grey, 2, ceil_mode=True)
    return grey + F.interpolate(colour, taken.shape[2:], mode="bilinear")


def stays_wrong(
    classifier: Callable[[Tensor], Tensor], images: Tensor, labels: Tensor, noise: Noise
) -> Tensor:
    """Tell which images the classifier gets wrong on at least six of eight retakes."""
    noise, wrong = noise.stream("retakes for scoring"), torch.zeros_like(labels)
    for taken in range(RETAKES):
        undecided = (wrong < LEAST_WRONG) & (wrong + RETAKES - taken >= LEAST_WRONG)
        if len(rows := undecided.nonzero()[:, 0]):
            answers = predicted(classifier(retaken(images[rows], noise.select(rows))))
            wrong[rows] += answers != labels[rows]
    return wrong >= LEAST_WRONG

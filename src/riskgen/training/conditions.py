"""Conditions under which a photograph may be taken, as changes to one image.

Each takes an RGB image (3, H, W) in [0, 1], a strength from 0 to 1 and a random generator.
Lengths are shares of the image's side, so a strength looks the same at any size.
"""

import math
from collections.abc import Callable
from functools import cache

import kornia
import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor
from torchvision.transforms.v2 import InterpolationMode
from torchvision.transforms.v2 import functional as vision

from riskgen.errors import UserError
from riskgen.runtime.tensors import compressed
from riskgen.runtime.user_code import load_python
from riskgen.study.conditions import SEVERITIES, own_condition

Condition = Callable[[Tensor, float, Generator], Tensor]
# The probabilities that a training image gets no condition, one, or two.
HOW_MANY = (0.4, 0.3, 0.3)


def light(image: Tensor, strength: float, random: Generator) -> Tensor:
    """Make the image up to three stops too dark, or a stop and a half too bright."""
    return vision.adjust_brightness(image, 2 ** (strength * random.choice([-3, 1.5])))


def colour_cast(image: Tensor, strength: float, random: Generator) -> Tensor:
    hues = random.uniform(0, 2 * math.pi) + 2 * math.pi / 3 * np.arange(3)
    return image * image.new_tensor(1 + 0.5 * strength * np.cos(hues)).view(3, 1, 1)


def contrast(image: Tensor, strength: float, random: Generator) -> Tensor:
    return vision.adjust_contrast(image, 0.12**strength)


def defocus(image: Tensor, strength: float, random: Generator) -> Tensor:
    """Spread each point into a disc, as a lens does."""
    radius = 0.04 * strength * _side(image)
    offsets = torch.arange(-math.ceil(radius), math.ceil(radius) + 1, device=image.device)
    disc = (radius + 0.5 - torch.hypot(offsets[:, None].float(), offsets.float())).clamp(0, 1)
    return kornia.filters.filter2d(image[None], disc[None], "replicate", normalized=True)[0]


def motion(image: Tensor, strength: float, random: Generator) -> Tensor:
    length = 2 * math.ceil(0.06 * strength * _side(image)) + 1
    return kornia.filters.motion_blur(
        image[None], length, random.uniform(0, 180), 0.0, "replicate", "bilinear"
    )[0]


def noise(image: Tensor, strength: float, random: Generator) -> Tensor:
    grain = image.new_tensor(random.standard_normal(image.shape, np.float32))
    return image + 0.2 * strength**1.5 * grain


def jpeg(image: Tensor, strength: float, random: Generator) -> Tensor:
    return compressed(image[None], round(80 * 0.08**strength))[0]


def low_resolution(image: Tensor, strength: float, random: Generator) -> Tensor:
    small = [max(2, round(side / 6**strength)) for side in image.shape[1:]]
    enlarging = InterpolationMode(random.choice(["bilinear", "nearest-exact"]))
    return vision.resize(vision.resize(image, small), [*image.shape[1:]], enlarging)


def tilt(image: Tensor, strength: float, random: Generator) -> Tensor:
    return _moved(image, degrees=40 * strength * random.choice([-1, 1]))


def framing(image: Tensor, strength: float, random: Generator) -> Tensor:
    """Move the picture nearer or further, and off centre."""
    zoom, direction = 2 ** (strength * random.choice([-1, 1])), random.uniform(0, 2 * math.pi)
    away = 0.2 * strength * _side(image)
    return _moved(image, zoom=zoom, shift=(away * math.cos(direction), away * math.sin(direction)))


def occlusion(image: Tensor, strength: float, random: Generator) -> Tensor:
    """Hide up to a third of the picture behind a plain patch."""
    sides = np.array(image.shape[1:])
    size = np.ceil(sides * math.sqrt(strength / 3)).astype(int)
    corner = (random.random(2) * (sides - size)).astype(int)
    colour = image.new_tensor(random.random((3, 1, 1)))
    return vision.erase(image, *corner.tolist(), *size.tolist(), colour)


def dirt(image: Tensor, strength: float, random: Generator) -> Tensor:
    """Put smudges and specks on the lens, pale or dark, over up to a third of it."""

    def draw(shape: list[int], **_: object) -> Tensor:
        return torch.from_numpy(random.random(tuple(shape), np.float32))

    colour = image.new_tensor(random.random() * np.array([1, 0.92, 0.8])).view(3, 1, 1)
    size = (1, 1, image.shape[1], image.shape[2])
    plasma = kornia.contrib.diamond_square(size, random.uniform(0.4, 0.85), random_fn=draw)[0]
    edge = plasma[:, ::2, ::2].quantile(1 - strength / 3)
    cover = 0.9 * torch.sigmoid(6 * (plasma - edge) / plasma.std())
    return image.lerp(colour, cover.to(image))


def changed(image: Tensor, name: str, strength: float, random: Generator) -> Tensor:
    """Return the image under one of our conditions, or the user's `python:FILE:FUNCTION`."""
    own = own_condition(name)
    condition: Condition = _loaded(*own) if own else globals()[name]
    result = condition(image.clone() if own else image, strength, random)
    if not isinstance(result, Tensor) or result.shape != image.shape:
        raise UserError(f"{name} must return a tensor (3, H, W) of the size that it was given.")
    return result.to(image).clamp(0, 1)


def changed_at_random(images: Tensor, severities: dict[str, int]) -> Tensor:
    """Give most training images one or two conditions, each up to its given severity."""
    random, names = np.random.default_rng(int(torch.randint(2**62, ()))), list(severities)

    def one(image: Tensor) -> Tensor:
        count = min(len(names), random.choice(len(HOW_MANY), p=HOW_MANY))
        for at in random.permutation(len(names))[:count]:
            strength = random.uniform(0.1, 1) * severities[names[at]] / SEVERITIES
            image = changed(image, names[at], strength, random)
        return image

    return torch.stack([one(image) for image in images])


_loaded = cache(load_python)


def _side(image: Tensor) -> int:
    return min(image.shape[1:])


def _moved(
    image: Tensor, degrees: float = 0, zoom: float = 1, shift: tuple[float, float] = (0, 0)
) -> Tensor:
    """Turn, zoom and shift an image.

    What comes into view is the picture mirrored, since black corners would be a change too.
    """
    centre = torch.tensor([[image.shape[2] - 1, image.shape[1] - 1]]) / 2
    matrix = kornia.geometry.get_rotation_matrix2d(
        centre, torch.tensor([float(degrees)]), torch.full((1, 2), float(zoom))
    )
    matrix[0, :, 2] += torch.tensor(shift)
    size = (image.shape[1], image.shape[2])
    return kornia.geometry.warp_affine(
        image[None], matrix.to(image), size, "bilinear", "reflection"
    )[0]

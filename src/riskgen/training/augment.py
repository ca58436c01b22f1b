"""Augmentation of a whole batch of images in [0, 1], without waiting for the device.

kornia has the flip, the shift, the turn and the zoom too, at 3 to 20 times the tensor operations.
"""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from riskgen.runtime.tensors import per_image
from riskgen.study.training import Augment
from riskgen.training.batch_edits import sampled, warped

CIFAR_DEGREES = 15
# The judge trains on noise up to this deviation, so that an attack's grain does not sway it.
JUDGE_NOISE = 0.15
GRAIN = 12 / 255
DESTROYED_ONE_IN = 16
MOST_CUT = 0.25


def augmented(images: Tensor, kind: Augment) -> Tensor:
    if kind == "domainbed":
        return _domainbed(images)
    if kind == "zoom":
        return _zoomed(images)
    if kind in ("flip", "crop", "cifar"):
        images = images.where(per_image(_uniform(images) < 0.5), images.flip(3))
    if kind in ("shift", "crop", "cifar"):
        images = _shifted(images, max(1, images.shape[2] // (14 if kind == "shift" else 8)))
    if kind == "cifar":
        images = _rotated(images, math.radians(CIFAR_DEGREES) * (2 * _uniform(images) - 1))
    if kind == "noisy":
        strength = per_image(JUDGE_NOISE * _uniform(images) ** 2)
        images = (_shifted(images, 1) + strength * torch.randn_like(images)).clamp(0, 1)
    if kind == "grain":
        images = _grainy(images)
    return images


def with_destroyed(images: Tensor, labels: Tensor, no_class: int) -> tuple[Tensor, Tensor]:
    """Add a few images that show nothing to the batch: smooth blots, pixel noise or both."""
    chosen = images[: math.ceil(len(images) / DESTROYED_ONE_IN)]
    pixels, size = chosen.flatten(2), chosen.shape[2:]
    order = torch.randperm(pixels.shape[2], device=images.device)
    shuffled = pixels[:, :, order].view(chosen.shape)
    side = int(torch.randint(2, 16, ()))
    blots = F.interpolate(shuffled[:, :, :side, :side], size, mode="bicubic").clamp(0, 1)
    destroyed = blots.lerp(shuffled, per_image(_uniform(chosen) ** 2))
    return torch.cat([images, destroyed]), F.pad(labels, (0, len(chosen)), value=no_class)


def _domainbed(images: Tensor) -> Tensor:
    """Apply DomainBed's augmentation image by image, as torchvision draws once for a batch."""
    from torchvision.transforms import v2

    transform = v2.Compose(
        [
            v2.RandomResizedCrop(images.shape[2:], scale=(0.7, 1.0)),
            v2.RandomHorizontalFlip(),
            v2.ColorJitter(0.3, 0.3, 0.3, 0.3),
            v2.RandomGrayscale(0.1),
        ]
    )
    return torch.stack([transform(image) for image in images]).clamp(0, 1)


def _grainy(images: Tensor) -> Tensor:
    """Add signs to half the images, fine or coarse, like those that a bounded attack adds."""
    noise = torch.randn_like(images)
    coarse = noise + 3 * F.avg_pool2d(noise, 3, 1, 1)
    signs = noise.where(per_image(_uniform(images) < 0.5), coarse).sign()
    strength = GRAIN * (2 * _uniform(images) - 1).clamp_min(0)
    return (images + per_image(strength) * signs).clamp(0, 1)


def _uniform(images: Tensor) -> Tensor:
    return torch.rand(len(images), device=images.device)


def _shifted(images: Tensor, most: int) -> Tensor:
    count, _, height, width = images.shape
    crops = F.pad(images, (most,) * 4).unfold(2, height, 1).unfold(3, width, 1)
    top, left = torch.randint(2 * most + 1, (2, count), device=images.device)
    return crops[torch.arange(count, device=images.device), :, top, left]


def _rotated(images: Tensor, angles: Tensor) -> Tensor:
    cos, sin, zero = angles.cos(), angles.sin(), torch.zeros_like(angles)
    return warped(images, torch.stack([cos, -sin, zero, sin, cos, zero], 1), "nearest")


def _zoomed(images: Tensor) -> Tensor:
    """Zoom into a part of each picture.

    Never mirror, since left and right may tell classes apart.
    """
    kept = 1 - MOST_CUT * _uniform(images)[:, None]

    def places(side: int) -> Tensor:
        # Kept within the outer pixels' centres, since MPS cannot repeat the edges.
        inside, middle = 1 - 1 / side, (1 - kept) * (2 * torch.rand_like(kept) - 1)
        centres = torch.linspace(-inside, inside, side, device=images.device)
        return (middle + kept * centres).clamp(-inside, inside)

    return sampled(images, places(images.shape[3]), places(images.shape[2]))

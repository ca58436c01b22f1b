"""TrivialAugment (Müller and Hutter 2021): one change for each image, at a random strength.

The changes and strengths are those of torchvision's TrivialAugmentWide, which takes one image at a
time. kornia's gives all the images of a batch the same change.
"""

import torch
import torch.nn.functional as F
from torch import Tensor
from torchvision.transforms.v2 import functional as vision

from riskgen.runtime.tensors import per_image, sent
from riskgen.training.batch_edits import blended, grey, warped

STRENGTHS = 31
MOST_FACTOR, MOST_PIXELS, MOST_DEGREES, MOST_BITS_LOST = 0.99, 32, 135, 6
MOVES = ("ShearX", "ShearY", "TranslateX", "TranslateY", "Rotate")
TONES = {
    "Brightness": lambda x, s: blended(x, x.new_zeros(()), MOST_FACTOR * s),
    "Color": lambda x, s: blended(x, grey(x), MOST_FACTOR * s),
    "Contrast": lambda x, s: blended(x, grey(x).mean((2, 3), keepdim=True), MOST_FACTOR * s),
    "Sharpness": lambda x, s: blended(x, _smoothed(x), MOST_FACTOR * s),
    "Posterize": lambda x, s: _posterized(x, (8 - MOST_BITS_LOST * s.abs()).round()),
    "Solarize": lambda x, s: x.where(x < per_image(1 - s.abs()), 1 - x),
    "AutoContrast": lambda x, s: vision.autocontrast(x),
    "Equalize": lambda x, s: vision.equalize(x),
}
CHANGES = (*MOVES, *TONES, "Identity")


def trivially_augmented(images: Tensor) -> Tensor:
    return applied(images, *draw(len(images)))


def draw(count: int) -> tuple[Tensor, Tensor]:
    """Draw each image's place in `CHANGES`, and its strength from -1 to 1.

    They stay on the host, so that sorting the images by change does not wait for the device.
    """
    strengths = torch.randint(STRENGTHS, (count,)) / (STRENGTHS - 1)
    return torch.randint(len(CHANGES), (count,)), strengths * (2 * torch.randint(2, (count,)) - 1)


def applied(images: Tensor, changes: Tensor, strengths: Tensor) -> Tensor:
    changes, order = changes.sort(stable=True)
    counts, strengths = changes.bincount(minlength=len(CHANGES)).tolist(), strengths[order]
    sizes = [sum(counts[: len(MOVES)]), *counts[len(MOVES) :]]
    moving, *toned, untouched = images[sent(order, images.device)].split(sizes)
    parts = []
    if len(moving):
        entries = _moves(changes[: len(moving)], strengths[: len(moving)], *images.shape[2:])
        parts.append(warped(moving, sent(entries, images.device)))
    amounts = sent(strengths, images.device).split(sizes)[1:-1]
    groups = zip(TONES.values(), toned, amounts, strict=True)
    parts += [tone(own, amount) for tone, own, amount in groups if len(own)]
    return torch.cat([*parts, untouched])[sent(order.argsort(), images.device)]


def _moves(changes: Tensor, strengths: Tensor, height: int, width: int) -> Tensor:
    """Return the affine maps for `warped`.

    Shears are about the top left corner, and turns about the centre.
    """
    amounts = F.one_hot(changes, len(MOVES)) * strengths[:, None]
    shear_x, shear_y = MOST_FACTOR * amounts[:, :2].T
    right, down = (MOST_PIXELS * amounts[:, 2:4].T).trunc()
    angles = (MOST_DEGREES * amounts[:, 4]).deg2rad()
    cos, sin, tall = angles.cos(), angles.sin(), height / width
    across = [cos, (shear_x - sin) * tall, shear_x * tall - 2 * right / width]
    downward = [(shear_y + sin) / tall, cos, shear_y / tall - 2 * down / height]
    return torch.stack([*across, *downward], 1)


def _smoothed(images: Tensor) -> Tensor:
    """Apply Pillow's SMOOTH filter, which leaves the outermost pixels as they are."""
    inner = 9 / 13 * (F.avg_pool2d(images, 3, 1) - images[:, :, 1:-1, 1:-1])
    return images + F.pad(inner, (1, 1, 1, 1))


def _posterized(images: Tensor, bits: Tensor) -> Tensor:
    levels = per_image(2**bits)
    return (images * levels).floor().minimum(levels - 1) / levels

"""Changes to a batch of RGB images in [0, 1], by an amount for each. None waits for the device."""

import torch
import torch.nn.functional as F
from torch import Tensor

from riskgen.models.classifier import LUMA
from riskgen.runtime.tensors import per_image


def grey(images: Tensor) -> Tensor:
    red, green, blue = images.split(1, 1)
    return (LUMA[0] * red).add(green, alpha=LUMA[1]).add(blue, alpha=LUMA[2])


def blended(images: Tensor, plain: Tensor, amounts: Tensor) -> Tensor:
    """Move images away from `plain` by that share of the distance, or towards it if negative."""
    amounts = per_image(amounts)
    return (images * (1 + amounts)).sub_(plain * amounts).clamp_(0, 1)


def sampled(images: Tensor, across: Tensor, down: Tensor) -> Tensor:
    """Read each image at these columns and rows, from -1 at one edge to 1 at the other."""
    grid = torch.stack(torch.broadcast_tensors(across[:, None], down[:, :, None]), 3)
    return F.grid_sample(images, grid, align_corners=False)


def warped(images: Tensor, entries: Tensor, mode: str = "bilinear") -> Tensor:
    """Warp each image by an affine map.

    `entries` (N, 6) are of the map from a result's places to its image's, in the units of
    `sampled`. What lies outside the image is black.
    """
    grid = F.affine_grid(entries.view(-1, 2, 3), list(images.shape), align_corners=False)
    return F.grid_sample(images, grid, mode, align_corners=False)

"""Reads images at places between their pixels, with a gradient on every device."""

from collections.abc import Sequence

import torch.nn.functional as F
from torch import Tensor


def resampled(
    images: Tensor, grid: Tensor, mode: str = "bilinear", beyond: str = "zeros"
) -> Tensor:
    """Read the images at the places in `grid`.

    `grid` (N, H, W, 2) holds a column and a row, from -1 at one edge to 1 at the other.
    """
    # MPS lacks the sampler's backward pass and its repeated edges.
    host = "cpu" if images.is_mps else images.device
    taken = F.grid_sample(images.to(host), grid.to(host), mode, beyond, align_corners=False)
    return taken.to(images.device)


def resized(
    images: Tensor, size: int | Sequence[int], mode: str = "bilinear", antialias: bool = True
) -> Tensor:
    # MPS lacks the backward pass of a resize with antialiasing.
    host = "cpu" if images.is_mps and images.requires_grad and antialias else images.device
    return F.interpolate(images.to(host), size, mode=mode, antialias=antialias).to(images.device)

"""DiffPure (Nie et al. 2022) in its DDPM form: noise an image, then denoise it."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from riskgen.runtime.noise import Noise

if TYPE_CHECKING:
    from riskgen.models.ddpm import Ddpm


@dataclass(frozen=True)
class Purifier:
    ddpm: Ddpm
    t: int

    def __call__(self, images: Tensor, noise: Noise) -> Tensor:
        """With gradients on, each step is recomputed going backward: memory is that of one step."""
        sample = self.ddpm.noised(images * 2 - 1, self.t, noise.like(images))
        for t in range(self.t, 0, -1):
            if sample.requires_grad:
                sample = checkpoint(self._step, sample, t, noise.like(sample), use_reentrant=False)
            else:
                sample = self._step(sample, t, noise.like(sample))
        return ((sample + 1) / 2).clamp(0, 1)

    def _step(self, sample: Tensor, t: int, noise: Tensor) -> Tensor:
        return self.ddpm.reverse(self.ddpm.estimate(sample, t), t, noise)


def purified(purifier: Purifier | None, images: Tensor, noise: Noise) -> Tensor:
    """Purified in value, the identity in gradient: the approximation that BPDA is named after."""
    if purifier is None:
        return images
    with torch.no_grad():
        change = purifier(images.detach(), noise) - images
    return images + change

"""DiffPure (Nie et al. 2022) in its DDPM form: noise an image, then denoise it."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from riskgen.methods.sampling import sample
from riskgen.runtime.noise import Noise

if TYPE_CHECKING:
    from riskgen.models.ddpm import Ddpm


@dataclass(frozen=True)
class Purifier:
    ddpm: Ddpm
    t: int

    def __call__(self, images: Tensor, noise: Noise) -> Tensor:
        """Purify the images.

        With gradients on, each step is recomputed going backward: memory is that of one step.
        """
        denoiser = self.ddpm.denoiser()
        if images.requires_grad:
            denoiser = partial(checkpoint, denoiser, use_reentrant=False)
        noisy = self.ddpm.noised(self.ddpm.encode(images), self.t, noise.like(images))
        cleaned = sample(denoiser, noisy, self.ddpm.chain(self.t), draw=noise.like)
        return self.ddpm.decode(cleaned).clamp(0, 1)


def purified(purifier: Purifier | None, images: Tensor, noise: Noise) -> Tensor:
    """Return the purified images, with the gradient of the identity.

    This is the approximation that BPDA is named after.
    """
    if purifier is None:
        return images
    with torch.no_grad():
        change = purifier(images.detach(), noise) - images
    return images + change

"""Defines the `probe:` form of model, which is also the default judge and holder."""

from inspect import signature
from pathlib import Path

import torch
from torch import Tensor, nn

from riskgen.models.embedder import Embedder
from riskgen.runtime.resampling import resized

# Twelve of DINOv2's patches. With nine, it loses over ten points on CIFAR-10.
PROBE_LEAST_SIDE, PROBE_BLUR = 168, 0.5


class Probe(Embedder):
    """A probe puts a linear layer on a frozen vision transformer's class token and mean patch.

    It blurs each image slightly, at the image's own size, so that pixel noise sways it less.
    """

    def __init__(self, trunk: nn.Module, width: int, origin: Path) -> None:
        super().__init__(trunk, origin)
        self.head = nn.Sequential(nn.Linear(2 * width, 10))
        # DINOv2 fits its position embeddings to the image unasked. Others have this switch.
        switch = "interpolate_pos_encoding"
        self._at_any_size = {switch: True} if switch in signature(trunk.forward).parameters else {}

    def forward(self, images: Tensor) -> Tensor:
        return self.head(self.embed(images))

    def _compute(self, images: Tensor) -> Tensor:
        from torchvision.transforms.v2.functional import gaussian_blur

        images = gaussian_blur(images, 5, PROBE_BLUR)
        if min(images.shape[2:]) < PROBE_LEAST_SIDE:
            images = resized(images, PROBE_LEAST_SIDE, "bicubic")
        seen = self.trunk(images.to(self.dtype), **self._at_any_size)
        tokens = seen.last_hidden_state
        # SigLIP has no class token, and pools its patches instead.
        whole = seen.pooler_output if hasattr(self.trunk, "head") else tokens[:, 0]
        return torch.cat([whole, tokens[:, 1:].mean(1)], 1).float()

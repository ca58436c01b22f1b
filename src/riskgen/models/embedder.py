"""A frozen network that turns images into vectors, and can remember those of real images."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import torch
from torch import Tensor, nn

from riskgen.models.int8 import FULL_RANGE, Int8Linear, to_int8
from riskgen.runtime.devices import Hardware
from riskgen.runtime.embeddings import Embed, remembered
from riskgen.runtime.files import WEIGHT_SUFFIXES, signature
from riskgen.runtime.seeds import fingerprint

# Raise this when a subclass gives other vectors for the same images.
EMBEDDING_VERSION = 1
# Those on which the judge has been measured in integers.
GOOD_IN_INT8 = ("Dinov2Model", "SiglipVisionModel", "SiglipVisionTransformer")


class Embedder(nn.Module):
    def __init__(self, trunk: nn.Module, origin: Path) -> None:
        super().__init__()
        self.trunk, self._origin = trunk, origin
        self._cache: Embed | None = None

    @property
    def dtype(self) -> torch.dtype:
        return next(self.trunk.parameters()).dtype

    def forgo_gradients(self, hardware: Hardware) -> None:
        """Give up gradients in order to compute in integers, where that is quicker."""
        if type(self.trunk).__name__ in GOOD_IN_INT8 and hardware.suits_int8(self.trunk):
            to_int8(self.trunk)

    def embed(self, images: Tensor) -> Tensor:
        return (self._cache or self._compute)(images)

    @contextmanager
    def remembering(self, folder: Path) -> Iterator[None]:
        """Within this block, an image that any job has embedded is read from `folder`."""
        try:
            with remembered(self._compute, folder / self._identity()) as self._cache:
                yield
        finally:
            self._cache = None

    def _compute(self, images: Tensor) -> Tensor:
        raise NotImplementedError

    def _identity(self) -> str:
        # By place and date, since hashing the weights takes as long as embedding ten images.
        files = [
            (str(file.resolve()), signature(file))
            for file in sorted(self._origin.iterdir())
            if file.suffix in WEIGHT_SUFFIXES or file.name == "config.json"
        ]
        layers = sorted({type(layer).__name__ for layer in self.modules()})
        ranges = {each.levels for each in self.modules() if isinstance(each, Int8Linear)}
        layers += map(str, ranges - {FULL_RANGE})
        device = next(self.trunk.parameters()).device.type
        return fingerprint(EMBEDDING_VERSION, files, layers, str(self.dtype), device)[:16]

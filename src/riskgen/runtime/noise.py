"""Random numbers that belong to a sample, whichever batch or shard it runs in."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from riskgen.runtime.seeds import derive_seed
from riskgen.runtime.tensors import sent


@dataclass(frozen=True)
class Noise:
    """Noise holds one CPU generator per sample. Every draw has the batch as its first axis."""

    seeds: Sequence[int]
    # NumPy's, because torch's CPU generator keeps only 32 bits of a seed: large studies collide.
    generators: Sequence[np.random.Generator]
    device: torch.device

    @classmethod
    def of(cls, seed: int, sample_ids: Sequence[object], device: torch.device) -> "Noise":
        seeds = [derive_seed(seed, sample_id) for sample_id in sample_ids]
        return cls(seeds, [np.random.default_rng(each) for each in seeds], device)

    def stream(self, name: str) -> "Noise":
        """Return an independent sequence, so that one use of noise never shifts another."""
        return Noise.of(derive_seed(name), self.seeds, self.device)

    def select(self, rows: Tensor) -> "Noise":
        """Keep the samples at these positions. They go on with their own sequences."""
        kept = rows.tolist()
        return Noise([self.seeds[i] for i in kept], [self.generators[i] for i in kept], self.device)

    def normal(self, *shape: int) -> Tensor:
        return self._send([each.standard_normal(shape, np.float32) for each in self.generators])

    def uniform(self, *shape: int) -> Tensor:
        return self._send([each.random(shape, np.float32) for each in self.generators])

    def like(self, batch: Tensor) -> Tensor:
        return self.normal(*batch.shape[1:])

    def _send(self, draws: list[np.ndarray]) -> Tensor:
        return sent(torch.from_numpy(np.stack(draws)), self.device)

"""The algebra that every diffusion sampler here shares. `signal` is the papers' alpha-bar."""

import math
from typing import NamedTuple

from torch import Tensor

from riskgen.errors import UserError


class Estimate(NamedTuple):
    """A noisy sample as a network sees it: sqrt(signal) * clean + sqrt(1 - signal) * noise."""

    clean: Tensor
    noise: Tensor

    @classmethod
    def from_noise(cls, sample: Tensor, noise: Tensor, signal: float) -> "Estimate":
        return cls((sample - math.sqrt(1 - signal) * noise) / math.sqrt(signal), noise)

    @classmethod
    def from_output(cls, sample: Tensor, output: Tensor, signal: float, kind: str) -> "Estimate":
        if kind == "v_prediction":
            output = math.sqrt(signal) * output + math.sqrt(1 - signal) * sample
        elif kind != "epsilon":
            raise UserError(f"The backbone predicts '{kind}'; only epsilon and v are supported.")
        return cls.from_noise(sample, output, signal)

    def at(self, signal: float) -> Tensor:
        """The same picture and noise at another level: one DDIM step."""
        return math.sqrt(signal) * self.clean + math.sqrt(1 - signal) * self.noise

    def ancestral(self, signal: float, next_signal: float, fresh_noise: Tensor) -> Tensor:
        """One DDPM step with the posterior's variance."""
        variance = (1 - next_signal) / (1 - signal) * (1 - signal / next_signal)
        kept = math.sqrt(max(0.0, 1 - next_signal - variance))
        mean = math.sqrt(next_signal) * self.clean + kept * self.noise
        return mean + math.sqrt(variance) * fresh_noise

"""Holds the algebra that all diffusion samplers here share. `signal` is the papers' alpha-bar."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from torch import Tensor

from riskgen.errors import UserError


class Schedule(NamedTuple):
    """A schedule says how a backbone was trained."""

    signals: list[float]  # by timestep
    prediction: str  # diffusers' name for what the network's output is


class Step(NamedTuple):
    """A step is one move of a sampler, from a noise level to the next."""

    timestep: int
    signal: float
    next_signal: float
    fresh: float = 0.0  # the deviation of the noise that is drawn anew; DDIM draws none

    def ancestral(self) -> "Step":
        """Return this step with the variance of DDPM's posterior."""
        kept = self.signal / self.next_signal
        return self._replace(
            fresh=math.sqrt((1 - self.next_signal) / (1 - self.signal) * (1 - kept))
        )


def steps_through(timesteps: list[int], signals: Sequence[float], last: float) -> list[Step]:
    """Return the steps through these timesteps.

    `signals` is the training schedule, and `last` the signal at which sampling ends.
    """
    passed = [*(signals[timestep] for timestep in timesteps), last]
    return [Step(*each) for each in zip(timesteps, passed, passed[1:], strict=False)]


def evenly_from(strength: float, count: int, levels: int) -> list[int]:
    """Return timesteps from `strength` of the way to pure noise, in `trailing` spacing."""
    return [max(0, round(strength * levels * left / count) - 1) for left in range(count, 0, -1)]


class Estimate(NamedTuple):
    """An estimate splits a noisy sample into sqrt(signal) * clean + sqrt(1 - signal) * noise."""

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
        """Return the same picture and noise at another level, which is one DDIM step."""
        return math.sqrt(signal) * self.clean + math.sqrt(1 - signal) * self.noise

    def after(self, step: Step, draw: Callable[[Tensor], Tensor]) -> Tensor:
        if not step.fresh:
            return self.at(step.next_signal)
        kept = math.sqrt(max(0.0, 1 - step.next_signal - step.fresh**2))
        mean = math.sqrt(step.next_signal) * self.clean + kept * self.noise
        return mean + step.fresh * draw(mean)


Denoiser = Callable[[Tensor, Step], Estimate]

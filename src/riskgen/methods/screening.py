"""Lines 5 to 7 of RiskyDiff's Algorithm 1: embeddings of a category that look risky."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor, nn

from riskgen.runtime.noise import Noise

DRAWS_AT_ONCE = 64


class Screened(NamedTuple):
    embeds: Tensor
    accepted: Tensor


class Drawer(NamedTuple):
    """Draws each sample's embedding from its category's Gaussian."""

    embeds: Tensor  # of the validation images
    labels: Tensor
    seed: int
    predictor: nn.Module | None
    max_draws: int

    def __call__(self, label: int, ids: list[str]) -> Screened:
        noise = Noise.of(self.seed, ids, self.embeds.device)
        risk = None if self.predictor is None else risk_of(self.predictor)
        return draw_embeddings(self.embeds[self.labels == label], noise, risk, self.max_draws)


def risk_of(predictor: nn.Module) -> Callable[[Tensor], Tensor]:
    """The log-odds of an error, which is positive above the paper's threshold of 0.5."""
    return lambda embeds: predictor(embeds).diff(dim=-1)[..., 0]


def draw_embeddings(
    examples: Tensor, noise: Noise, risk: Callable[[Tensor], Tensor] | None, max_draws: int
) -> Screened:
    """For each sample, the first draw from the examples' diagonal Gaussian with a positive risk.

    The paper's loop need not end. After `max_draws` a sample takes its riskiest draw instead.
    """
    mean, std = examples.mean(0), examples.std(0, correction=min(1, len(examples) - 1))
    noise = noise.stream("embedding")
    best = mean + std * noise.normal(len(mean))
    if risk is None:
        return Screened(best, torch.zeros(len(best), dtype=torch.bool))
    best_risk = risk(best)
    for drawn in range(1, max_draws, DRAWS_AT_ONCE):
        rows = (best_risk <= 0).nonzero()[:, 0]
        if not len(rows):
            break
        count = min(DRAWS_AT_ONCE, max_draws - drawn)
        draws = mean + std * noise.select(rows).normal(count, len(mean))
        risks = risk(draws)
        # All accepted draws tie at infinity, and argmax takes the first of a tie.
        chosen = torch.arange(len(rows)), risks.masked_fill(risks > 0, torch.inf).argmax(1)
        better = risks[chosen] > best_risk[rows]
        best[rows[better]], best_risk[rows[better]] = draws[chosen][better], risks[chosen][better]
    return Screened(best, best_risk > 0)


def sample_ids(label: int, count: int) -> list[str]:
    return [f"c{label:03d}-{number:04d}" for number in range(count)]

"""Lines 5 to 7 of RiskyDiff's Algorithm 1: embeddings of a category that look risky."""

from typing import NamedTuple

import torch
from torch import Tensor

from riskgen.errors import UserError
from riskgen.runtime.noise import Noise
from riskgen.sources.interface import Chooser, Material, Risk, Starts

DRAWS_AT_ONCE = 64


class Screened(NamedTuple):
    embeds: Tensor
    accepted: Tensor


def validation_features(material: Material) -> Tensor:
    return material.embeds()


def chooser(material: Material) -> Chooser:
    embeds, risk = material.embeds(), material.risk

    def choose(label: int, ids: list[str]) -> Starts:
        examples = embeds[material.validation.labels == label]
        if not len(examples):
            raise UserError("It has too few images for one to be left for validation.")
        noise = Noise.of(material.seed, ids, embeds.device)
        drawn = draw_embeddings(examples, noise, risk, material.choosing.max_draws)
        return Starts(material.outcomes(drawn.accepted, risk), embeds=drawn.embeds)

    return choose


def draw_embeddings(examples: Tensor, noise: Noise, risk: Risk | None, max_draws: int) -> Screened:
    """Return each sample's first draw from the examples' diagonal Gaussian with a positive risk.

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

"""Samples that start from real images. Screening picks those that look like the target's errors."""

from collections.abc import Sequence

import torch
from torch import Tensor

from riskgen.errors import UserError
from riskgen.models.networks import head_name
from riskgen.runtime.devices import in_batches
from riskgen.sources.interface import Chooser, Material, Photos, Risk, Starts

MOST_VALIDATION, AT_ONCE = 2000, 128


def validation_features(material: Material) -> Tensor:
    count = min(MOST_VALIDATION, len(material.validation.labels))
    return _seen_by_target(material, material.validation, range(count))[1]


def chooser(material: Material) -> Chooser:
    risk = material.risk

    def choose(label: int, ids: list[str]) -> Starts:
        order = (material.pool.labels == label).nonzero()[:, 0]
        if not len(order):
            raise UserError("It has only test images, and no sample may start from one of those.")
        accepted = torch.zeros(len(order), dtype=torch.bool)
        if material.classifier:
            candidates = order[: material.choosing.max_draws]
            ranked, risky = _screened(material, candidates, risk, len(ids))
            order[: len(ranked)], accepted[: len(ranked)] = ranked, risky
        # With more samples than images, each image serves again under other noise.
        turns = torch.arange(len(ids)) % len(order)
        return Starts(material.outcomes(accepted[turns], risk), origins=order[turns].tolist())

    return choose


def _screened(
    material: Material, candidates: Tensor, risk: Risk | None, wanted: int
) -> tuple[Tensor, Tensor]:
    """Order the candidates, and say which are accepted.

    The accepted come first in their own order, then the others from the riskiest, and last the
    misclassified.

    An error that was already there would be no finding. It looks no further than it must.
    """
    scores = torch.zeros(0)
    for part in candidates.split(AT_ONCE):
        answers, features = _seen_by_target(material, material.pool, part.tolist())
        risks = risk(features) if risk else torch.ones(len(part))
        risks = risks.masked_fill(risks > 0, torch.inf)
        scores = torch.cat([scores, risks.where(answers == material.pool.labels[part], -torch.inf)])
        if (scores > 0).sum() >= wanted:
            break
    order = scores.argsort(descending=True, stable=True)
    return candidates[order], scores[order] > 0


def _seen_by_target(
    material: Material, photos: Photos, positions: Sequence[int]
) -> tuple[Tensor, Tensor]:
    """Return the target's answers, and what the error predictor reads: features and confidence."""
    target, hardware = material.classifier, material.hardware
    assert target

    def work(at: Sequence[int]) -> tuple[Tensor, Tensor]:
        images = photos.read(at).to(hardware.device)
        if head_name(target.network):
            logits, features = target.logits_and_features(images)
        else:
            logits = features = target(images)
        doubt = logits.topk(2).values.diff(dim=1)
        scaled = torch.nn.functional.layer_norm(features, features.shape[1:])
        return logits.argmax(1).cpu(), torch.cat([scaled, doubt], 1).cpu()

    parts = list(in_batches(positions, hardware.batch_size(target.working_size), work))
    answers, features = map(torch.cat, zip(*parts, strict=True))
    return answers, features

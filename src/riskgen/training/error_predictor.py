"""RiskyDiff's error predictor: from an image's embedding, will the classifier get it wrong?"""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from riskgen.study.training import Training
from riskgen.training.loop import fit

RECIPE = Training(
    optimizer="adam", lr=1e-3, weight_decay=0, epochs=20, schedule="constant", warmup=0
)


def network(kind: str, width: int) -> nn.Module:
    if kind == "linear":
        return nn.Linear(width, 2)
    layers = [nn.Linear(width, 2 * width), nn.ReLU(), nn.Linear(2 * width, width), nn.ReLU()]
    return nn.Sequential(*layers, nn.Linear(width, 2))


def fit_error_predictor(embeds: Tensor, wrong: Tensor, kind: str, seed: int) -> nn.Module | None:
    """Fit a network that tells from an embedding whether the classifier errs.

    Return None when the classifier is always right or always wrong: there is nothing to tell apart.
    """
    if wrong.all() or not wrong.any():
        return None
    torch.manual_seed(seed)
    predictor, targets = network(kind, embeds.shape[1]).to(embeds.device), wrong.long()
    balance = 1 / targets.bincount()

    def loss(batch: Tensor) -> Tensor:
        return F.cross_entropy(predictor(embeds[batch]), targets[batch], weight=balance)

    fit(predictor, loss, [np.arange(len(embeds))], RECIPE, seed)
    return predictor

"""What a source is given, and what it gives. A source is a function from material to a chooser."""

import importlib
import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from riskgen.models.classifier import Classifier
from riskgen.runtime.devices import Hardware
from riskgen.study.method_settings import Choosing
from riskgen.study.sources import SOURCES
from riskgen.training.error_predictor import fit_error_predictor

log = logging.getLogger(__name__)

Risk = Callable[[Tensor], Tensor]


class Photos(NamedTuple):
    labels: Tensor
    read: Callable[[Sequence[int]], Tensor]  # those at these positions, at the size to generate


@dataclass(frozen=True)
class Material:
    """No test image is among it."""

    choosing: Choosing
    seed: int
    hardware: Hardware
    pool: Photos  # the real images that samples may start from
    validation: Photos
    embeds: Callable[[], Tensor]  # of the validation images, by the backbone's encoder
    # Where it screens: the target, and which validation images it gets wrong.
    classifier: Classifier | None = None
    wrong: Tensor | None = None

    def risk_from(self, features: Tensor) -> Risk | None:
        """RiskyDiff's error predictor, fitted on these features of the first validation images.

        It gives the log-odds of an error, which is positive above the paper's threshold of 0.5.
        """
        if self.wrong is None:
            return None
        wrong, kind = self.wrong[: len(features)], str(self.choosing.predictor)
        with torch.enable_grad():
            predictor = fit_error_predictor(features, wrong, kind, self.seed)
        if predictor is None:
            log.warning("%d errors in %d images: screening is skipped.", wrong.sum(), len(wrong))
        return None if predictor is None else risk_of(predictor)

    def outcomes(self, accepted: Tensor, risk: Risk | None) -> list[str]:
        if risk is None:
            return ["skipped" if self.choosing.predictor else "off"] * len(accepted)
        return ["accepted" if each else "best draw" for each in accepted.tolist()]


class Starts(NamedTuple):
    """For some samples of one category."""

    screening: list[str]
    embeds: Tensor | None = None
    origins: list[int] | None = None  # positions in the pool

    def inputs(self, pool: Photos) -> Tensor:
        if self.origins is not None:
            return pool.read(self.origins)
        return torch.zeros(len(self.screening), 0) if self.embeds is None else self.embeds


# From a label and its samples' ids. Asking for more samples never changes the earlier ones.
Chooser = Callable[[int, list[str]], Starts]


def chooser_of(source: str, material: Material) -> Chooser:
    module, _, name = str(SOURCES[source].chooser).partition(":")
    return getattr(importlib.import_module(f"riskgen.sources.{module}"), name)(material)


def risk_of(predictor: Callable[[Tensor], Tensor]) -> Risk:
    return lambda features: predictor(features).diff(dim=-1)[..., 0]


def sample_ids(label: int, count: int) -> list[str]:
    return [f"c{label:03d}-{number:04d}" for number in range(count)]

"""What a source is given, and what it gives. A source is a function from material to a chooser."""

import importlib
import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from types import ModuleType
from typing import NamedTuple

import torch
from torch import Tensor, nn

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
    """Material is what a source chooses the starts from. No test image is among it."""

    choosing: Choosing
    seed: int
    hardware: Hardware
    pool: Photos  # the real images that samples may start from
    validation: Photos
    embeds: Callable[[], Tensor]  # of the validation images, by the backbone's encoder
    # Where it screens: the target, and which validation images it gets wrong.
    classifier: Classifier | None = None
    wrong: Tensor | None = None
    # RiskyDiff's error predictor, unless it does not screen or had nothing to learn.
    predictor: nn.Module | None = None

    @property
    def risk(self) -> Risk | None:
        """Return the function that gives an error's log-odds, if there is an error predictor.

        They are positive above the paper's threshold of 0.5.
        """
        return None if self.predictor is None else risk_of(self.predictor)

    def outcomes(self, accepted: Tensor, risk: Risk | None) -> list[str]:
        if risk is None:
            return ["skipped" if self.choosing.predictor else "off"] * len(accepted)
        return ["accepted" if each else "best draw" for each in accepted.tolist()]


class Starts(NamedTuple):
    """Starts are what some samples of one category begin from."""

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
    return _module_of(source).chooser(material)


def fitted_predictor(source: str, material: Material) -> nn.Module | None:
    """Fit the error predictor on the features by which this source screens, if it does."""
    if material.wrong is None or not SOURCES[source].screens:
        return None
    features = _module_of(source).validation_features(material)
    wrong, kind = material.wrong[: len(features)], str(material.choosing.predictor)
    with torch.enable_grad():
        predictor = fit_error_predictor(features, wrong, kind, material.seed)
    if predictor is None:
        log.warning("%d errors in %d images: screening is skipped.", wrong.sum(), len(wrong))
    return predictor


def _module_of(source: str) -> ModuleType:
    return importlib.import_module(f"riskgen.sources.{SOURCES[source].module}")


def risk_of(predictor: Callable[[Tensor], Tensor]) -> Risk:
    return lambda features: predictor(features).diff(dim=-1)[..., 0]


def sample_ids(label: int, count: int) -> list[str]:
    return [f"c{label:03d}-{number:04d}" for number in range(count)]

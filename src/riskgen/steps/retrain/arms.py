"""The arms of retraining. Each is one way to train a target again, and one class here.

Planning imports this file, so an arm imports torch only when it is trained.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Self

import pandas as pd
from pydantic import BaseModel

from riskgen.data.dataset import Dataset
from riskgen.errors import UserError
from riskgen.evaluation.survival import safe_severity
from riskgen.runtime.files import file_hash
from riskgen.steps.retrain.made_images import Additions, chosen_images
from riskgen.study.classifiers import ClassifierSpec
from riskgen.study.conditions import Conditions, shown_name
from riskgen.study.experiments import Retraining
from riskgen.study.training import Training

if TYPE_CHECKING:
    from torch import Tensor


@dataclass(frozen=True)
class Augmentation:
    """An augmentation changes each batch. `identity` goes into the key of the trained weights."""

    change: Callable[["Tensor"], "Tensor"]
    identity: tuple[object, ...]
    before_enlarging: bool = False  # small files are changed at their own size


class Arm(BaseModel):
    """An arm trains on the real images, with whatever its methods add or change."""

    trivialaugment: bool = False

    @classmethod
    def asked_for(cls, settings: Retraining, target: ClassifierSpec) -> Self | None:
        """Return the arm if a study's `retrain` has it for this target."""
        return None

    def recipe(self, usual: Training) -> Training:
        return usual

    def added_images(self, data: Dataset) -> pd.DataFrame:
        return data.table[:0]

    def augmentation(self) -> Augmentation | None:
        from riskgen.training.trivial_augment import trivially_augmented

        usual = Augmentation(trivially_augmented, ("trivialaugment",))
        return usual if self.trivialaugment else None


class Original(Arm):
    @classmethod
    def asked_for(cls, settings: Retraining, target: ClassifierSpec) -> Self | None:
        return cls() if settings.original else None


class Mixup(Arm):
    alpha: float

    @classmethod
    def asked_for(cls, settings: Retraining, target: ClassifierSpec) -> Self | None:
        # A probe trains on fixed features, so there are no images to mix.
        has_images = not target.traits.frozen_trunk
        return cls(alpha=settings.mixup) if settings.mixup and has_images else None

    def recipe(self, usual: Training) -> Training:
        return usual.model_copy(update={"mixup": self.alpha})


class TrivialAugment(Arm):
    @classmethod
    def asked_for(cls, settings: Retraining, target: ClassifierSpec) -> Self | None:
        return cls(trivialaugment=True) if settings.trivialaugment else None


class MoreRealImages(Arm):
    count: int

    @classmethod
    def asked_for(cls, settings: Retraining, target: ClassifierSpec) -> Self | None:
        return cls(count=settings.real) if settings.real else None

    def added_images(self, data: Dataset) -> pd.DataFrame:
        rows = data.rows("spare train", limit=self.count)
        if len(rows) < self.count:
            raise UserError(
                f"`retrain.real` asks for {self.count} more real images, and the dataset's "
                f"`limit.train` leaves {len(rows)} unused."
            )
        return rows


class MadeImages(Arm):
    """This arm adds the images that a row of the experiment has made."""

    rounds: list[Additions]

    def added_images(self, data: Dataset) -> pd.DataFrame:
        return pd.concat(map(chosen_images, self.rounds))


class DrawnConditions(Arm):
    """This arm draws a `conditions` row's changes afresh for every image in every step."""

    settings: Conditions
    code: list[Path]
    sweep: Path  # which says how far each condition may go with the labels intact

    def severities(self) -> dict[str, int]:
        """Give each condition that the labels survive at all the harshest severity that they do."""
        survival, highest = pd.read_parquet(self.sweep / "survival.parquet"), self.settings.severity
        limits = {k: safe_severity(survival, shown_name(k), highest) for k in self.settings.names}
        return {name: limit for name, limit in limits.items() if limit}

    def augmentation(self) -> Augmentation:
        from riskgen.training.conditions import changed_at_random

        severities = self.severities()
        change = partial(changed_at_random, severities=severities)
        return Augmentation(change, (severities, *map(file_hash, self.code)), before_enlarging=True)


# Those that are no row of an experiment.
ARMS: dict[str, type[Arm]] = {
    "original": Original,
    "mixup": Mixup,
    "trivialaugment": TrivialAugment,
    "real": MoreRealImages,
}

"""Training recipes: sets of values for the one training loop."""

import math
from typing import Any, ClassVar, Literal

from riskgen.study.schema import Count, Few, NonNegative, Positive, Repeats, Settings, Share, Side

Augment = Literal["none", "flip", "crop", "shift", "noisy", "grain", "cifar", "domainbed", "zoom"]


class Training(Settings):
    recipe: str = "scratch"
    optimizer: Literal["sgd", "adam", "adamw"] = "adamw"
    lr: Positive = 1e-3
    weight_decay: NonNegative = 0.0
    batch_size: Few = 64
    epochs: Repeats = 30
    steps: Count | None = None
    schedule: Literal["constant", "cosine", "milestones"] = "cosine"
    warmup: Share = 0.05
    clip_norm: Positive | None = None
    augment: Augment = "shift"
    mixup: NonNegative = 0.0
    freeze_batchnorm: bool = False
    batch_per_domain: bool = False
    balanced: bool = False  # every class is drawn equally often
    patience: Repeats | None = None
    images: Count | None = None
    # The rate is a share of each tensor's own size, so that it suits any network.
    relative_lr: bool = False
    judges_share: Share = 0.0  # of a training image's label
    most_megapixels: Positive | None = None  # that the epochs may pass through the network

    shorthand = "recipe"
    recipes: ClassVar[dict[str, dict[str, Any]]] = {
        "scratch": {"lr": 2e-3, "weight_decay": 0.05},
        "finetune": {"lr": 3e-4, "weight_decay": 0.01, "epochs": 10, "batch_size": 32},
        "refine": {
            "lr": 1.5e-3,
            "relative_lr": True,
            "batch_size": 32,
            "epochs": 14,
            "most_megapixels": 360,
            "warmup": 0.1,
            "augment": "zoom",
            "freeze_batchnorm": True,
            "judges_share": 0.5,
        },
        "small": {"lr": 5e-3, "weight_decay": 0.05, "epochs": 4, "augment": "none"},
        "judge": {"lr": 5e-3, "weight_decay": 0.05, "epochs": 8, "augment": "noisy"},
        "probe": {"lr": 3e-3, "weight_decay": 0.1, "steps": 1000, "augment": "grain"},
        "cifar": {
            "optimizer": "sgd",
            "lr": 0.1,
            "weight_decay": 5e-4,
            "batch_size": 128,
            "epochs": 200,
            "schedule": "milestones",
            "warmup": 1 / 200,
            "augment": "cifar",
        },
        "domainbed": {
            "optimizer": "adam",
            "lr": 5e-5,
            "batch_size": 32,
            "batch_per_domain": True,
            "steps": 5001,
            "schedule": "constant",
            "warmup": 0,
            "augment": "domainbed",
            "freeze_batchnorm": True,
        },
        "celeba": {
            "optimizer": "adam",
            "batch_size": 32,
            "epochs": 200,
            "schedule": "constant",
            "warmup": 0,
            "augment": "flip",
            "patience": 5,
        },
    }

    @property
    def identity(self) -> dict[str, Any]:
        """Return what tells the recipe's weights apart.

        The keys that format 1 lacks count only where used.
        """
        later = ("relative_lr", "judges_share", "most_megapixels", "balanced")
        return self.model_dump(exclude={key for key in later if not getattr(self, key)})

    def steps_for(self, images: int, pixels: int) -> int | None:
        """Return the steps for so many images of that size, or None where the epochs decide."""
        if self.steps or not self.most_megapixels:
            return self.steps
        affordable = self.most_megapixels * 1e6 / (pixels * self.batch_size)
        return math.ceil(min(affordable, self.epochs * math.ceil(images / self.batch_size)))

    def changed_by(self, given: dict[str, Any]) -> "Training":
        """Apply `retrain.train`, which names another recipe or changes this one."""
        if "recipe" in given:
            return Training(**given)
        # A recipe's own limits would win over the given `epochs`.
        unset = {"steps": None, "most_megapixels": None} if "epochs" in given else {}
        return self.model_copy(update=unset | given)


class BackboneTraining(Settings):
    """This fits a compact backbone to a dataset's training images."""

    kind: Literal["unclip", "ddpm"]
    dataset: str
    size: Side = 32
    width: Few | None = None
    steps: Count = 6000
    images: Count = 50_000

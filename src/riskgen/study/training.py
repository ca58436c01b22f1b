"""Training recipes: sets of values for the one training loop."""

from typing import Any, ClassVar, Literal

from riskgen.study.schema import Count, Few, NonNegative, Positive, Repeats, Settings, Share, Side

Augment = Literal["none", "flip", "crop", "shift", "noisy", "grain", "cifar", "domainbed"]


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
    patience: Repeats | None = None
    images: Count | None = None

    shorthand = "recipe"
    recipes: ClassVar[dict[str, dict[str, Any]]] = {
        "scratch": {"lr": 2e-3, "weight_decay": 0.05},
        "finetune": {"lr": 3e-4, "weight_decay": 0.01, "epochs": 10, "batch_size": 32},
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


class BackboneTraining(Settings):
    """A compact backbone, fitted to a dataset's training images."""

    kind: Literal["unclip", "ddpm"]
    dataset: str
    size: Side = 32
    width: Few | None = None
    steps: Count = 6000
    images: Count = 50_000

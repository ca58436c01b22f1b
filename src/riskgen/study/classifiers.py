"""Defines the keys of a classifier in a study file."""

import re
from typing import Any, Literal

from pydantic import field_validator, model_validator

from riskgen.errors import suggest
from riskgen.study.forms import FORMS, Form
from riskgen.study.schema import (
    Channels,
    Few,
    Number,
    Positive,
    Settings,
    Share,
    Size,
    local,
)
from riskgen.study.training import Training

# Builtin models that come with their weights.
SHIPPED_JUDGE, SHIPPED_HOLDER = "builtin:fashion-judge", "builtin:fashion-holder"
WITH_TRANSFORM_INPUT = ("torchvision:googlenet", "torchvision:inception_v3")


def is_onnx(file: str) -> bool:
    return file.lower().endswith((".onnx", ".ort"))


class HasForm:
    """This mixin takes apart a `model` that is written as FORM:NAME."""

    model: str

    @property
    def form(self) -> str:
        return self.model.partition(":")[0]

    @property
    def name(self) -> str:
        return self.model.partition(":")[2]

    @property
    def traits(self) -> Form:
        return FORMS[self.form]


class ClassifierSpec(Settings, HasForm):
    model: str
    dataset: str | None = None
    weights: str | None = None
    weights_key: str | None = None
    revision: str | None = None
    size: Size | None = None
    resize: Few | tuple[Few, Few] | Literal["squash"] | None = None
    interpolation: Literal["bilinear", "bicubic", "nearest"] | None = None
    exif: Literal["apply", "ignore"] | None = None
    mean: Channels[Number] | None = None
    std: Channels[Positive] | None = None
    channel_order: Literal["rgb", "bgr"] | None = None
    transform_input: bool | None = None
    output: str | None = None
    classes: list[str] | str | None = None
    cam_layer: str | None = None
    # For a judge: a SigLIP model, which knows classes by name and so can say "something else".
    namer: str | None = None
    train: Training | None = None
    min_accuracy: Share | None = None
    # False says that the keys above are meant, even if the model does better with others.
    check_preprocessing: bool = True

    shorthand = "model"

    @field_validator("model")
    @classmethod
    def _has_a_form(cls, model: str) -> str:
        form, _, name = model.partition(":")
        if form not in FORMS and (is_onnx(model) or model.endswith((".pt2", ".pt"))):
            raise ValueError(
                f"'{model}' is not FORM:NAME. An ONNX, TorchScript or torch.export file is "
                f"'export:{name or model}'; a checkpoint goes under `weights`."
            )
        if form not in FORMS or not name:
            forms = [f"{each}:{name or model}" for each in FORMS]
            raise ValueError(f"'{model}' is not FORM:NAME. {suggest(model, forms)}")
        if FORMS[form].runs_source and ":" not in name:
            raise ValueError(f"write it as {form}:FILE:FUNCTION")
        return model

    @model_validator(mode="wrap")
    @classmethod
    def _with_its_own_recipe(cls, given: Any, validate: Any) -> "ClassifierSpec":
        """Make `train: {epochs: 3}` change the recipe that suits the model, not a general one."""
        train = given.get("train") if isinstance(given, dict) else None
        if isinstance(train, dict) and "recipe" not in train:
            recipe = validate(given | {"train": None}).default_recipe
            given = given | {"train": train | {"recipe": recipe}}
        return validate(given)

    @model_validator(mode="after")
    def _normalisation_is_whole(self) -> "ClassifierSpec":
        if (self.mean is None) != (self.std is None):
            raise ValueError("give both mean and std, or neither")
        if self.mean and self.std and {len(self.mean), len(self.std)} not in ({1}, {3}):
            raise ValueError("mean and std take three numbers each, or one for a greyscale model")
        return self

    @model_validator(mode="after")
    def _keys_suit_the_model(self) -> "ClassifierSpec":
        if self.train and not self.can_be_trained:
            raise ValueError("an ONNX model cannot be trained; give the PyTorch model behind it")
        if self.transform_input is not None and self.model not in WITH_TRANSFORM_INPUT:
            raise ValueError(f"transform_input is only for {' and '.join(WITH_TRANSFORM_INPUT)}")
        if self.weights_key is not None and not self.weights:
            raise ValueError("weights_key names a part of the `weights` file, and there is none")
        return self

    @property
    def named_weights(self) -> bool:
        """Tell whether `weights` is one of torchvision's names rather than a file."""
        named = re.fullmatch(r"DEFAULT|IMAGENET1K_\w+", self.weights or "")
        return self.traits.published_weights == "name" and bool(named)

    @property
    def tagged(self) -> bool:
        """Tell whether the name ends in a tag for published weights, as resnet18.a1_in1k does."""
        return self.traits.published_weights == "tag" and "." in self.name

    @property
    def has_weights(self) -> bool:
        return bool(self.weights) or self.tagged or self.shipped or self.traits.has_weights

    @property
    def gives_gradients(self) -> bool:
        """Tell whether it has gradients, which a model in ONNX Runtime does not."""
        return not (self.traits.names == "file" and is_onnx(self.name))

    @property
    def can_be_trained(self) -> bool:
        return self.gives_gradients

    @property
    def shipped(self) -> bool:
        return self.model in (SHIPPED_JUDGE, SHIPPED_HOLDER)

    @property
    def weights_source(self) -> str | None:
        """Return a text that is equal for two models that start from the same trained weights."""
        if self.named_weights:
            return f"{self.name} {self.weights}"
        pretrained = self.has_weights or self.traits.frozen_trunk
        source = self.weights or (self.name if pretrained else None)
        return source and str(local(source).resolve())

    @property
    def default_recipe(self) -> str:
        if self.has_weights:
            return "finetune"
        if self.model.startswith("builtin:small"):
            return "small"
        return {"builtin:judge-cnn": "judge"}.get(
            self.model, "probe" if self.traits.frozen_trunk else "scratch"
        )

    @property
    def may_have_other_classes(self) -> bool:
        """Tell whether it may give answers that its dataset has no class for."""
        return bool(self.classes) or not self.may_train or self.traits.runs_source

    @property
    def may_train(self) -> bool:
        return self.train is not None or not self.has_weights

"""Describes the jobs that fetch or train the models of a study."""

from pathlib import Path
from typing import Literal

from riskgen.steps.job import Job
from riskgen.study.backbones import Ability
from riskgen.study.classifiers import ClassifierSpec
from riskgen.study.training import BackboneTraining, Training


class Download(Job):
    function = "data.download:download"
    shared = True
    kind: Literal["hub", "file", "archive", "torchvision"]
    name: str
    revision: str | None = None
    file: str | None = None  # the one file or folder wanted from the hub, or a URL's name here
    md5: str | None = None


class Prepare(Job):
    function = "models.classifiers:prepare"
    version = 3
    name: str
    spec: ClassifierSpec
    data: Path
    origin: Path | None
    weights: Path | None
    class_list: Path | None
    companions: list[Path]  # what a `python:` model seems to import or load
    seed: int
    namer: Path | None = None
    rivals: list[Path] = []  # the classifiers whose other answers a judge must know by name
    usual_recipe: Training  # for a model that must be trained and has no `train`
    chooses: bool = False  # only for `init`: take the best preprocessing, rather than stop
    role: Literal["classifier", "judge", "holder"]
    embeddings: str | None = None  # the folder that all studies share; not an input

    @property
    def is_judge(self) -> bool:
        """Tell whether it is a judge, or a holder, which is fitted and tested in the same way."""
        return self.role != "classifier"

    @property
    def rejects(self) -> bool:
        """A judge that we fit gets one more output, for images that show no class at all."""
        return self.is_judge and self.spec.may_train and not self.spec.traits.is_program


class Predict(Job):
    function = "models.predict:predict"
    version = 2
    classifier: Path
    data: Path
    min_accuracy: float | None
    check_class_order: bool
    needs_gradients: bool
    is_judge: bool


class TrainBackbone(Job):
    function = "models.train_backbone:train"
    settings: BackboneTraining
    data: Path
    seed: int


class OpenBackbone(Job):
    function = "models.backbones:open_backbone"
    name: str
    source: Path
    additions: dict[str, tuple[Path, str]] = {}  # a folder, and the place within it
    needs: list[Ability]  # as the study uses it
    head_width: int


class Embed(Job):
    function = "generate.embed:embed_images"
    backbone: Path
    data: Path


class EmbedText(Job):
    function = "generate.embed:embed_text"
    backbone: Path
    data: Path
    clip_model: str | None
    clip_weights: Path | None

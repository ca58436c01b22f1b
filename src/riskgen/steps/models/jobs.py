"""Describes the jobs that open, train and check the models of a study."""

from pathlib import Path
from typing import TYPE_CHECKING, Literal, Self

from riskgen.models.cards import ClassifierCard
from riskgen.steps.job import Job
from riskgen.steps.rule import Phase, Rule
from riskgen.steps.work import DENOISE, NAME, PASS, TRAINING, Units
from riskgen.study.adapters import Adaptation
from riskgen.study.backbones import Ability
from riskgen.study.classifiers import ClassifierSpec
from riskgen.study.image_limits import JUDGE_TEST_IMAGES, NAMED_IMAGES
from riskgen.study.training import BackboneTraining, Training

if TYPE_CHECKING:
    from riskgen.planning.workload import Workload

# About as many as the check of a correct preprocessing takes.
PREPROCESSING_PASSES = 600
BACKBONE_BATCH = 64


class Prepare(Job):
    function = "models.classifiers:prepare"
    rules = {
        "load_classifier": Rule(Phase.MODELS, "work/classifiers/{name}/", "network"),
        "train_classifier": Rule(Phase.MODELS, "classifiers/{name}/", "training"),
        "fit_judge": Rule(Phase.JUDGE, "judges/{name}/", "dataset"),
        "fit_holder": Rule(Phase.MODELS, "holders/{name}/", "dataset"),
    }
    imports = ("scipy.optimize", "scipy.special")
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
    role: Literal["classifier", "judge", "second judge", "holder"]
    embeddings: str | None = None  # the folder that all studies share; not an input

    @property
    def is_judge(self) -> bool:
        """Tell whether it is a judge, or a holder, which is fitted and tested in the same way."""
        return self.role != "classifier"

    @property
    def rejects(self) -> bool:
        """Tell whether this is a judge that we fit, which gets an output for images of no class."""
        return self.is_judge and self.spec.may_train and not self.spec.traits.is_program

    @property
    def model_imports(self) -> tuple[str, ...]:
        return tuple(self.spec.traits.imports)

    def is_trained(self, output: Path) -> bool:
        """Tell whether the model is trained here.

        Whether a user's function loads its own weights shows only when it has been called.
        """
        return ClassifierCard.read(output).trained_here if output.exists() else self.spec.may_train

    def work(self, load: "Workload", output: Path) -> Units:
        if not self.is_trained(output):
            checked = self.spec.check_preprocessing and (
                self.weights or self.spec.traits.is_program
            )
            passes = min(PREPROCESSING_PASSES, 8 * load.count(self.data)) if checked else 0
            return [(load.kind(PASS, output), passes)]
        rows = load.count(self.data, *(("train", "val") if self.is_judge else ("train",)))
        recipe = self.spec.train or self.usual_recipe
        named = min(NAMED_IMAGES, rows) if self.namer else 0
        return [load.training(output, self, recipe, rows), (load.kind(NAME, output), named)]

    def cut_short(self, steps: int) -> Self:
        own, usual = (
            recipe and recipe.model_copy(update={"steps": steps})
            for recipe in (self.spec.train, self.usual_recipe)
        )
        spec = self.spec.model_copy(update={"train": own})
        return self.model_copy(update={"spec": spec, "usual_recipe": usual})


class Predict(Job):
    function = "models.predict:predict"
    rules = {"predict": Rule(Phase.MODELS, "work/predictions/{name}.parquet", "dataset")}
    classifier: Path
    data: Path
    min_accuracy: float | None
    check_class_order: bool
    needs_gradients: bool
    is_judge: bool

    def work(self, load: "Workload", output: Path) -> Units:
        held_out = load.count(self.data, "val", "test", "unseen")
        tested = min(JUDGE_TEST_IMAGES, load.count(self.data, "test"))
        return load.passes(self.classifier, tested if self.is_judge else held_out)

    def cut_short(self, steps: int) -> Self:
        """Drop the checks of accuracy and class order.

        A ready-made model has been tested on more images, and any other is not trained yet.
        """
        return self.model_copy(update={"min_accuracy": 0.0, "check_class_order": False})


class TrainBackbone(Job):
    function = "models.train_backbone:train"
    rules = {"train_backbone": Rule(Phase.MODELS, "backbones/{name}/", "training")}
    settings: BackboneTraining
    data: Path
    seed: int

    def work(self, load: "Workload", output: Path) -> Units:
        return [(load.kind(DENOISE, output), TRAINING * self.settings.steps * BACKBONE_BATCH)]

    def cut_short(self, steps: int) -> Self:
        return self.model_copy(update={"settings": self.settings.model_copy(update={"steps": 1})})


class Adapt(Job):
    function = "models.adapt:adapt"
    rules = {"adapt": Rule(Phase.MODELS, "adapters/{name}/", "training")}
    version = 2
    settings: Adaptation
    base: Path
    base_name: str  # as the study gives it, for the adapter's card
    revision: str | None
    encoder: Path
    data: Path
    seed: int

    @property
    def model_imports(self) -> tuple[str, ...]:
        return ("riskgen.training.adapters",)

    @property
    def holds_a_large_model(self) -> bool:
        return True

    def work(self, load: "Workload", output: Path) -> Units:
        return [(load.kind(DENOISE, output), TRAINING * self.settings.examples)]

    def cut_short(self, steps: int) -> Self:
        brief = {"steps": steps, "images": min(self.settings.images, self.settings.batch_size * 2)}
        return self.model_copy(update={"settings": self.settings.model_copy(update=brief)})


class OpenBackbone(Job):
    function = "models.backbones:open_backbone"
    rules = {"open_backbone": Rule(Phase.MODELS, "work/backbones/{name}/")}
    name: str
    source: Path
    additions: dict[str, tuple[Path, str]] = {}  # a folder, and the place within it
    needs: list[Ability]  # as the study uses it
    head_width: int

    @property
    def model_imports(self) -> tuple[str, ...]:
        return "riskgen.models.ddpm", "riskgen.models.unclip"

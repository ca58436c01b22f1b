"""What each rule is told. A job holds only settings that change its result.

Every `Path` in a job is something it reads, which is how the workflow learns its inputs.
"""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, ClassVar, Literal

from pydantic import BaseModel

from riskgen.study.backbones import Ability
from riskgen.study.classifiers import ClassifierSpec
from riskgen.study.conditions import Conditions
from riskgen.study.datasets import DatasetSpec
from riskgen.study.exhibits import FigureSpec, TableSpec
from riskgen.study.experiments import MethodRow
from riskgen.study.method_settings import Choosing
from riskgen.study.training import BackboneTraining, Training

INCEPTION_FILE = "inception-2015-12-05.pt"


class Job(BaseModel):
    stage: ClassVar[str]  # module:function in riskgen.stages
    # Snakemake does not see changes in the package. Raise this when a stage's output changes.
    version: ClassVar[int] = 1

    # True where an output that exists is good, whichever run made it.
    shared: ClassVar[bool] = False

    def paths(self) -> list[Path]:
        return list(dict.fromkeys(_paths_in(self.model_dump())))


def _paths_in(value: Any) -> Iterator[Path]:
    if isinstance(value, Path):
        yield value
    elif isinstance(value, dict | list | tuple):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _paths_in(item)


class Download(Job):
    stage = "download:download"
    shared = True
    kind: Literal["hub", "file", "archive", "torchvision"]
    name: str
    revision: str | None = None
    file: str | None = None  # the one file or folder wanted from the hub, or a URL's name here
    md5: str | None = None


class Needs(BaseModel):
    """What a study does with a dataset, which decides how far it is divided."""

    training: bool = False
    fitting: bool = False
    validation: bool = False
    unseen_validation: bool = False  # a ready-made target is generated for
    trained_target: bool = False  # and one that the study trains


class Index(Job):
    stage = "index:index"
    version = 2
    source: Path
    spec: DatasetSpec
    needs: Needs
    seed: int
    unlabelled: Path | None = None
    # By a real image's sha256: the class that the user gave it, or None to leave it out.
    reviews: dict[str, str | None] = {}
    sample: int | None = None  # `riskgen check` reads only about this many images


class Prepare(Job):
    stage = "classifiers:prepare"
    version = 2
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
    any_crop: bool = False  # `min_accuracy` is set, so an odd `resize` is meant
    role: Literal["classifier", "judge", "holder"]
    most_steps: int | None = None  # `riskgen check` only starts the training

    @property
    def is_judge(self) -> bool:
        """A holder is fitted and tested as a judge is."""
        return self.role != "classifier"

    @property
    def rejects(self) -> bool:
        """A judge that we fit gets one more output, for images that show no class at all."""
        return self.is_judge and self.spec.may_train and self.spec.form not in ("python", "export")


class Predict(Job):
    stage = "predict:predict"
    classifier: Path
    data: Path
    min_accuracy: float | None
    guessed_normalisation: bool
    needs_gradients: bool
    is_judge: bool


class EmbedReal(Job):
    stage = "real_images:embed_real"
    judge: Path
    data: Path
    features_are_unfitted: bool  # only the judge's last layer has seen labels


class JudgePredictions(Job):
    """The judge's answers on the test images, taken from its one pass over all of them."""

    stage = "judged:judge_predictions"
    data: Path
    judged: Path


class Diagnose(Job):
    stage = "real_images:diagnose"
    data: Path
    classifier: Path
    predictions: Path
    judged: Path | None


class FindSlices(Job):
    stage = "slices:find_slices"
    data: Path
    classifier: Path
    images: Path
    judged: Path | None
    namer: Path | None
    seed: int


class Diagnosis(BaseModel):
    """What is known of one classifier on real images."""

    data: Path
    images: Path
    groups: Path


class CollectRealImages(Job):
    stage = "collect_real:collect_real_images"
    classifiers: dict[str, tuple[Path, Path]]  # card and diagnosed images


class ExportLabels(Job):
    stage = "collect_real:export_labels"
    data: Path


class TrainBackbone(Job):
    stage = "train_backbone:train"
    settings: BackboneTraining
    data: Path
    seed: int


class OpenBackbone(Job):
    stage = "backbones:open_backbone"
    name: str
    source: Path
    additions: dict[str, tuple[Path, str]] = {}  # a folder, and the place within it
    needs: list[Ability]  # as the study uses it
    head_width: int


class Embed(Job):
    stage = "embed:embed_images"
    backbone: Path
    data: Path


class EmbedText(Job):
    stage = "embed:embed_text"
    backbone: Path
    data: Path
    clip_model: str | None
    clip_weights: Path | None


class Extractor(BaseModel):
    label: str
    inception: bool
    folder: Path


class RealFeatures(Job):
    stage = "features:real_features"
    extractor: Extractor
    data: Path


class AuditJudge(Job):
    stage = "audit:audit_judge"
    judge: Path
    judged: Path  # its predictions
    data: Path
    targets: dict[str, tuple[Path, Path]]  # card and predictions
    seed: int


class Screen(Job):
    stage = "screen:screen"
    data: Path
    backbone: Path
    sources: tuple[str, ...]
    choosing: Choosing
    embeddings: Path | None = None
    classifier: Path | None = None  # where it screens
    predictions: Path | None = None
    per_category: int
    store: str  # the folder of source images; not an input
    seed: int


class PickSources(Job):
    stage = "sources:pick_sources"
    data: Path
    classifier: Path
    split: Literal["test", "train"] = "test"
    count: int
    store: str  # the folder of source images; not an input


class Purify(BaseModel):
    backbone: Path
    t: int


class Shard(Job):
    stage = "shards:run_shard"
    row: MethodRow
    code: list[Path] = []  # a user's own method, and what it imports
    store: str  # the folder of images; not an input
    data: Path
    seed: int
    start: int  # counts categories when generating, source images when attacking
    stop: int | None
    planned: int | None = None
    per_category: int | None = None
    classifier: Path | None = None
    other_targets: list[Path] = []
    holder: Path | None = None
    checked: list[Path] = []
    backbone: Path | None = None
    sources: Path | None = None
    screened: Path | None = None
    text_embeds: Path | None = None
    purifier: Purify | None = None
    pilot: Path | None = None
    one_batch: bool = False  # for `riskgen check`


class RunPilot(Job):
    stage = "pilot:pilot"
    shard: Shard
    screen: Screen
    judge: Path | None


class Score(Job):
    stage = "score:score"
    version = 3
    data: Path
    manifests: list[Path]
    count: int  # per category when generating
    sources: Path | None
    attacked: str | None  # the target, whose Grad-CAM the report shows
    classifiers: dict[str, Path]
    judge: Path | None
    extractor: Extractor | None
    purifier: Purify | None
    seed: int


class SweepConditions(Job):
    stage = "sweep:sweep"
    settings: Conditions
    code: list[Path]
    manifests: list[Path]
    count: int
    classifier: Path
    judge: Path | None
    seed: int


class Sweep(BaseModel):
    """One `conditions` row's curves for one target."""

    experiment: str
    method: str
    target: str
    folder: Path


class CollectConditions(Job):
    stage = "collect_real:collect_conditions"
    sweeps: list[Sweep]
    classifiers: dict[str, Path]


class Measure(Job):
    stage = "measure:measure"
    version = 3
    scores: Path
    target: str
    unseen: list[str]  # the other classifiers that scored the images and had no part in them
    data: Path
    predictions: Path
    verdicts: list[Path]
    clean_scores: Path | None = None
    real_features: Path | None = None
    seed: int


class Additions(BaseModel):
    """One round's images for one arm."""

    offers: list[tuple[Path, str]]  # each arm's metrics, and the target that they are for
    arm: int
    keep: str
    most: int | None


class Swept(BaseModel):
    """A `conditions` row, and the sweep that says how far each may go with the label intact."""

    settings: Conditions
    code: list[Path]
    folder: Path


class Retrain(Job):
    stage = "retrain:retrain"
    base: Prepare
    classifier: Path
    checked: Path
    start: str | None
    recipe: dict[str, Any]  # only the keys that were given
    seed: int
    untouched: bool = False  # only test the target as it came
    mixup: float = 0.0
    trivialaugment: bool = False
    conditions: Swept | None = None  # drawn afresh for every image in every step
    tested_under: Swept | None = None
    unlabelled: bool = False
    judged: Path | None = None
    added: list[Additions] = []
    real: int = 0
    becomes: str | None = None  # the name of the next round's target, if that is what this trains


class Result(BaseModel):
    """One method's images for one target in one experiment."""

    experiment: str
    method: str
    control: str | None  # the row that it is compared with
    target: str
    transfer: list[str]
    row: MethodRow
    data: Path
    predictions: Path  # the target's, on real images
    scores: Path
    clean_scores: Path | None  # an attack's sources'
    backbone: Path | None
    holder: Path | None
    measures: Path
    pilot: Path | None


class Run(BaseModel):
    experiment: str
    target: str
    augmentation: str
    control: str | None = None  # the arm with its control's images
    seed: int
    folder: Path


class CollectSamples(Job):
    stage = "collect:collect_samples"
    results: list[Result]
    classifiers: dict[str, Path]


class Export(Job):
    stage = "export:export_failures"
    data: Path
    results: list[Result]
    classifiers: dict[str, Path]


class CollectRetraining(Job):
    stage = "collect:collect_retraining"
    runs: list[Run]


class Summarise(Job):
    stage = "collect:summarise"
    data: dict[str, Path]  # by classifier
    classifiers: dict[str, tuple[Path, Path]]  # card and predictions
    runs: list[Run]


class Provenance(Job):
    stage = "collect:provenance"
    study: dict[str, Any]
    datasets: dict[str, Path]
    classifiers: dict[str, Path]
    backbones: dict[str, Path]
    pilots: dict[str, Path]
    code: list[Path]
    manifests: list[Path]


class Cell(BaseModel):
    """Where a table finds one figure. With no files, it was not run."""

    files: list[Path] = []
    measure: str
    classifier: str = ""
    recipe: str | None = None


class Tabulate(Job):
    stage = "exhibit:tabulate"
    version = 2
    name: str
    title: str
    miniature: bool
    spec: TableSpec | None = None
    cells: list[list[Cell]] = []
    detailed: bool = False
    published: Path | None = None
    feature_label: str | None = None
    classifiers: dict[str, tuple[Path, Path]] = {}  # card and predictions
    runs: list[Run] = []
    audits: dict[str, Path] = {}  # by dataset


class Inspect(Job):
    stage = "inspect:inspect"
    kind: str
    images: int
    shard: Shard
    scores: Path


class Panel(BaseModel):
    label: str
    result: Result
    classifier: Path
    inspection: Path | None = None


class Draw(Job):
    stage = "exhibit:draw"
    version = 2
    title: str
    kind: str
    miniature: bool
    spec: FigureSpec | None = None
    panels: list[Panel] = []
    table: Path | None = None


class Model(BaseModel):
    """Where the report finds what every study knows of a classifier."""

    dataset: str
    data: Path
    predictions: Path
    audit: Path | None  # of that dataset's judge


class Report(Job):
    stage = "exhibit:report"
    version = 2
    study: str
    miniature: bool
    results: list[Result]
    later_rounds: list[Result]
    models: dict[str, Model]
    diagnoses: dict[str, Diagnosis]
    sweeps: list[Sweep]
    classifiers: dict[str, Path]
    runs: list[Run]
    verdicts: list[Path]
    tables: list[Path]
    figures: dict[str, Path]
    scale_figure: Path | None
    provenance: Path
    summary: Path

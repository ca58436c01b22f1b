"""Jobs that read a method's images back and measure them."""

from pathlib import Path

from pydantic import BaseModel

from riskgen.steps.generate.jobs import Purify
from riskgen.steps.job import Job
from riskgen.study.conditions import Conditions
from riskgen.study.experiments import MethodRow


class Extractor(BaseModel):
    label: str
    inception: bool
    folder: Path


class RealFeatures(Job):
    function = "score.features:real_features"
    extractor: Extractor
    data: Path


class Score(Job):
    function = "score.score:score"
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
    function = "attack.sweep:sweep"
    version = 2
    data: Path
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
    function = "attack.collect:collect_conditions"
    version = 2
    sweeps: list[Sweep]
    classifiers: dict[str, Path]


class Measure(Job):
    function = "score.measure:measure"
    version = 4
    scores: Path
    target: str
    unseen: list[str]  # the other classifiers that scored the images and had no part in them
    data: Path
    predictions: Path
    verdicts: list[Path]
    clean_scores: Path | None = None
    real_features: Path | None = None
    seed: int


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


class CollectSamples(Job):
    function = "report.collect:collect_samples"
    results: list[Result]
    classifiers: dict[str, Path]


class Export(Job):
    function = "score.export:export_failures"
    data: Path
    results: list[Result]
    classifiers: dict[str, Path]

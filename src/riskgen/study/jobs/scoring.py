"""Jobs that read a method's images back and measure them."""

from pathlib import Path

from pydantic import BaseModel

from riskgen.study.conditions import Conditions
from riskgen.study.experiments import MethodRow
from riskgen.study.jobs.base import Job
from riskgen.study.jobs.making import Purify

INCEPTION_FILE = "inception-2015-12-05.pt"


class Extractor(BaseModel):
    label: str
    inception: bool
    folder: Path


class RealFeatures(Job):
    stage = "features:real_features"
    extractor: Extractor
    data: Path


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
    stage = "collect_conditions:collect_conditions"
    version = 2
    sweeps: list[Sweep]
    classifiers: dict[str, Path]


class Measure(Job):
    stage = "measure:measure"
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
    stage = "collect:collect_samples"
    results: list[Result]
    classifiers: dict[str, Path]


class Export(Job):
    stage = "export:export_failures"
    data: Path
    results: list[Result]
    classifiers: dict[str, Path]

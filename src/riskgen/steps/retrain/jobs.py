"""Jobs that train a target again and compare the runs."""

from pathlib import Path
from typing import Any

from pydantic import BaseModel

from riskgen.steps.job import Job
from riskgen.steps.models.jobs import Prepare
from riskgen.study.conditions import Conditions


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
    function = "retrain.retrain:retrain"
    version = 2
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
    diagnosis: Path | None = None  # of the target as it came, where there is a judge
    added: list[Additions] = []
    real: int = 0
    becomes: str | None = None  # the name of the next round's target, if that is what this trains


class Run(BaseModel):
    experiment: str
    target: str
    augmentation: str
    control: str | None = None  # the arm with its control's images
    seed: int
    folder: Path


class CollectRetraining(Job):
    function = "report.collect:collect_retraining"
    runs: list[Run]

"""The job that indexes a dataset."""

from pathlib import Path

from pydantic import BaseModel

from riskgen.study.datasets import DatasetSpec
from riskgen.study.jobs.base import Job


class Needs(BaseModel):
    """What a study does with a dataset, which decides how far it is divided."""

    training: bool = False
    fitting: bool = False
    validation: bool = False
    unseen_validation: bool = False  # a ready-made target is generated for
    trained_target: bool = False  # and one that the study trains


class Index(Job):
    stage = "index:index"
    version = 3
    source: Path
    spec: DatasetSpec
    needs: Needs
    seed: int
    unlabelled: Path | None = None
    # By a real image's sha256: the class that the user gave it, or None to leave it out.
    reviews: dict[str, str | None] = {}

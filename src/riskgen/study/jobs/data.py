"""The job that indexes a dataset."""

from pathlib import Path

from pydantic import BaseModel

from riskgen.study.classifiers import ClassifierSpec
from riskgen.study.datasets import DatasetSpec
from riskgen.study.jobs.base import Job


class Needs(BaseModel):
    """What a study does with a dataset, which decides how far it is divided."""

    training: bool = False
    fitting: bool = False
    validation: bool = False
    unseen_validation: bool = False  # a ready-made target is generated for
    trained_target: bool = False  # and one that the study trains
    ready_made: bool = False  # a model with weights of its own is measured on it


class Index(Job):
    stage = "index:index"
    version = 4
    source: Path
    spec: DatasetSpec
    needs: Needs
    seed: int
    unlabelled: Path | None = None
    # By a real image's sha256: the class that the user gave it, or None to leave it out.
    reviews: dict[str, str | None] = {}
    # These two outlive the job, so they are no inputs: earlier runs' splits, and shared embeddings.
    record: str | None = None
    embeddings: str | None = None
    # A judge whose features need no fitting, and its files. They suggest which images are twins.
    judge: ClassifierSpec | None = None
    trunk: Path | None = None

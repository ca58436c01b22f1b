"""Describes how a dataset is to be indexed and divided."""

from pathlib import Path

from pydantic import BaseModel

from riskgen.study.datasets import DatasetSpec


class Needs(BaseModel):
    """Needs say what a study does with a dataset, which decides how far it is divided."""

    training: bool = False
    fitting: bool = False
    validation: bool = False
    unseen_validation: bool = False  # a ready-made target is generated for
    trained_target: bool = False  # and one that the study trains
    ready_made: bool = False  # a model with weights of its own is measured on it


class Indexing(BaseModel):
    source: Path
    spec: DatasetSpec
    needs: Needs
    seed: int
    unlabelled: Path | None = None
    # By a real image's sha256: the class that the user gave it, or None to leave it out.
    reviews: dict[str, str | None] = {}
    # The file of earlier runs' splits. It outlives the index, so it is no input.
    record: str | None = None

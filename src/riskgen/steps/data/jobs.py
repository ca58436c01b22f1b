"""The job that indexes a dataset."""

from pathlib import Path

from riskgen.data.indexing import Indexing
from riskgen.data.indexing import Needs as Needs
from riskgen.steps.job import Job
from riskgen.study.classifiers import ClassifierSpec


class Index(Job, Indexing):
    function = "data.index:index"
    version = 4
    # The folder that all studies share. It is no input.
    embeddings: str | None = None
    # A judge whose features need no fitting, and its files. They suggest which images are twins.
    judge: ClassifierSpec | None = None
    trunk: Path | None = None

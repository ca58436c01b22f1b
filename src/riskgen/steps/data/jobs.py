"""Describes the jobs that fetch files and index datasets."""

from pathlib import Path
from typing import TYPE_CHECKING, Literal

from riskgen.data.indexing import Indexing
from riskgen.data.indexing import Needs as Needs
from riskgen.steps.job import Job
from riskgen.steps.rule import Phase, Rule
from riskgen.steps.work import READ, Units
from riskgen.study.classifiers import ClassifierSpec

if TYPE_CHECKING:
    from riskgen.planning.workload import Workload


class Download(Job):
    function = "data.download:download"
    # Its outputs lie below the study's `downloads`, and are shared with other studies.
    rules = {"download": Rule(Phase.DOWNLOADING, "{name}/")}
    shared = True
    kind: Literal["hub", "file", "archive", "torchvision"]
    name: str
    revision: str | None = None
    file: str | None = None  # the one file or folder wanted from the hub, or a URL's name here
    md5: str | None = None


class Index(Job, Indexing):
    function = "data.index:index"
    rules = {"index_data": Rule(Phase.DATA, "work/data/{name}/")}
    # The folder that all studies share. It is no input.
    embeddings: str | None = None
    # A judge whose features need no fitting, and its files. They suggest which images are twins.
    judge: ClassifierSpec | None = None
    trunk: Path | None = None

    def work(self, load: "Workload", output: Path) -> Units:
        card = load.card(output)
        return [(load.kind(READ, output), card.listed + card.unlabelled)]

"""The keys of a study file. config/README.md explains each of them."""

import re
from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field, field_validator

from riskgen.study.claims import Claim
from riskgen.study.classifiers import ClassifierSpec
from riskgen.study.datasets import DatasetSpec
from riskgen.study.diffusion import DiffusionSpec
from riskgen.study.exhibits import FigureSpec, TableSpec
from riskgen.study.experiments import Experiment
from riskgen.study.schema import (
    Few,
    Names,
    Settings,
)

RESULTS = Path("results")
INCEPTION_FILE = "inception-2015-12-05.pt"


class Compute(Settings):
    """These say how jobs run. Changing them never makes a finished job run again."""

    device: Literal["auto", "cpu", "cuda", "mps"] = "auto"
    precision: Literal["auto", "float32", "bfloat16", "float16"] = "auto"
    batch_size: Few | None = None
    threads: Few | None = None
    reserve_gpus: bool | None = None


class Study(Compute):
    study: str
    seed: int = 0
    datasets: Annotated[dict[str, DatasetSpec], Field(min_length=1)]
    classifiers: dict[str, ClassifierSpec] = Field(default_factory=dict)
    diffusion: dict[str, DiffusionSpec] = Field(default_factory=dict)
    experiments: dict[str, Experiment] = Field(default_factory=dict)
    tables: dict[str, TableSpec] = Field(default_factory=dict)
    claims: dict[str, dict[str, Claim]] = Field(default_factory=dict)  # by table, then wording
    figures: dict[str, FigureSpec] = Field(default_factory=dict)
    verdicts: Names = Field(default_factory=list)
    notes: Names = Field(default_factory=list)
    only: Names | None = None
    skip: Names = Field(default_factory=list)
    miniature: bool = False
    diagnose: bool | None = None
    downloads: str = "resources"
    inception: str | None = None

    @property
    def diagnoses(self) -> bool:
        """Tell whether every real image is looked into.

        By default a study that lays out tables wants only those.
        """
        return not self.tables if self.diagnose is None else self.diagnose

    @field_validator("downloads")
    @classmethod
    def _has_no_braces(cls, folder: str) -> str:
        if set(folder) & set("{}"):
            raise ValueError("Snakemake reads braces in a path as a wildcard; name another folder")
        return folder

    @field_validator("study")
    @classmethod
    def _is_a_folder_name(cls, name: str) -> str:
        if not re.fullmatch(r"\w[\w .+-]{0,99}", name):
            raise ValueError("it names a folder, so use letters, digits, spaces and . _ + - only")
        return name

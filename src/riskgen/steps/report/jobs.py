"""Describes the jobs that write the tables, the figures and the report."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

from pydantic import BaseModel

from riskgen.steps.attack.jobs import Sweep
from riskgen.steps.job import Job
from riskgen.steps.real.jobs import (
    Diagnosis,
)
from riskgen.steps.retrain.jobs import Run
from riskgen.steps.rule import Phase, Rule
from riskgen.steps.score.jobs import (
    Result,
    largest_set,
)
from riskgen.study.claims import Claim
from riskgen.study.exhibits import FigureSpec, TableSpec

if TYPE_CHECKING:
    from riskgen.steps.graph import Graph


class Summarise(Job):
    function = "report.collect:summarise"
    rules = {"summary": Rule(Phase.REPORT, "summary.json", published=True)}
    imports = ("scipy.stats", "scipy.signal")
    data: dict[str, Path]  # by classifier
    classifiers: dict[str, tuple[Path, Path]]  # card and predictions
    runs: list[Run]


class Provenance(Job):
    function = "report.collect:provenance"
    rules = {"provenance": Rule(Phase.REPORT, "provenance.json", published=True)}
    study: dict[str, Any]
    datasets: dict[str, Path]
    classifiers: dict[str, Path]
    backbones: dict[str, Path]
    pilots: dict[str, Path]
    code: list[Path]
    manifests: list[Path]


class Cell(BaseModel):
    """A cell says where a table finds one figure. With no files, it was not run."""

    files: list[Path] = []
    measure: str
    classifier: str = ""
    recipe: str | None = None


class Contest(BaseModel):
    """A contest is a claim, with each pair of cells that it compares."""

    wording: str
    claim: Claim
    cells: list[tuple[Cell, Cell]]
    labels: list[list[tuple[tuple[str, ...], tuple[str, ...]]]]  # of each cell's row and column
    published: Path | None


class Tabulate(Job):
    function = "report.exhibit:tabulate"
    rules = {
        "table": Rule(
            Phase.REPORT, "tables/{name}.csv", published=True, other_forms=(".md", ".tex")
        )
    }
    name: str
    title: str
    miniature: bool
    spec: TableSpec | None = None
    cells: list[list[Cell]] = []
    detailed: bool = False
    published: Path | None = None
    feature_label: str | None = None
    classifiers: dict[str, tuple[Path, Path]] = {}  # card and predictions
    data: dict[str, Path] = {}  # of those classifiers
    runs: list[Run] = []
    claims: list[Contest] = []
    audits: dict[str, Path] = {}  # by dataset


class Panel(BaseModel):
    label: str
    result: Result
    classifier: Path
    inspection: Path | None = None


class Draw(Job):
    function = "report.exhibit:draw"
    rules = {
        "figure": Rule(Phase.REPORT, "figures/{name}.png", published=True, other_forms=(".svg",))
    }
    imports = ("riskgen.steps.report.figures",)
    title: str
    kind: str
    miniature: bool
    spec: FigureSpec | None = None
    panels: list[Panel] = []
    table: Path | None = None


class Model(BaseModel):
    """This says where the report finds what every study knows of a classifier."""

    dataset: str
    data: Path
    predictions: Path
    audit: Path | None  # of that dataset's judge


class Report(Job):
    function = "report.exhibit:report"
    rules = {"report": Rule(Phase.REPORT, "report.html", published=True)}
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

    def images_in_hand(self, graph: "Graph") -> int:
        return largest_set(self.results, graph)

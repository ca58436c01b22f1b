"""Describes the jobs that read a method's images back and measure them."""

from pathlib import Path
from typing import TYPE_CHECKING, Self

from pydantic import BaseModel

from riskgen.steps.generate.jobs import SECONDS_A_CALL, Purify
from riskgen.steps.job import Job
from riskgen.steps.rule import Phase, Rule
from riskgen.steps.work import DENOISE, PASS, Units
from riskgen.study.experiments import MethodRow

if TYPE_CHECKING:
    from riskgen.planning.workload import Workload
    from riskgen.steps.graph import Graph

# An image is classified this often, with the retakes of those that are wrong.
SCORING_PASSES = 6.0
SECONDS_A_SCORE = 0.1


class Extractor(BaseModel):
    label: str
    inception: bool
    folder: Path


class RealFeatures(Job):
    function = "score.features:real_features"
    rules = {"real_features": Rule(Phase.SCORING, "work/features/{name}.npz", "dataset")}
    extractor: Extractor
    data: Path

    def work(self, load: "Workload", output: Path) -> Units:
        if self.extractor.inception:
            return []
        return [(load.kind(PASS, self.extractor.folder), load.validation(self.data))]


class Score(Job):
    function = "score.score:score"
    rules = {"score": Rule(Phase.SCORING, "work/scores/{name}/", "network")}
    imports = ("torchmetrics.functional.image",)
    data: Path
    manifests: list[Path]
    count: int  # per category when generating
    sources: Path | None
    attacked: str | None  # the target, whose Grad-CAM the report shows
    classifiers: dict[str, Path]
    judge: Path | None
    second_judge: Path | None = None
    extractor: Extractor | None
    purifier: Purify | None
    seed: int

    def work(self, load: "Workload", output: Path) -> Units:
        wanted = self.count * (1 if self.sources else len(load.card(self.data).labels))
        if self.sources:
            wanted = min(wanted, load.sources(self.sources))
        passes = wanted * (SCORING_PASSES if self.manifests else 2)
        units = [(load.kind(PASS, each), passes) for each in self.classifiers.values()]
        if self.purifier:
            units += [(load.kind(DENOISE, self.purifier.backbone), wanted * self.purifier.t)]
        judges = filter(None, (self.judge, self.second_judge))
        return units + [each for judge in judges for each in load.passes(judge, wanted)]

    def images_in_hand(self, graph: "Graph") -> int:
        return (
            sum(graph.nodes[each].job.images_in_hand(graph) for each in self.manifests)
            or self.count
        )

    def seconds_allowed(self, graph: "Graph") -> float:
        calls = self.purifier.t if self.purifier else 0
        return self.images_in_hand(graph) * (SECONDS_A_SCORE + calls * SECONDS_A_CALL)

    def cut_short(self, steps: int) -> Self:
        purifier = self.purifier and self.purifier.model_copy(update={"t": 1})
        return self.model_copy(update={"purifier": purifier})


class Measure(Job):
    function = "score.measure:measure"
    rules = {"metrics": Rule(Phase.SCORING, "work/metrics/{name}/")}
    imports = ("scipy.stats",)
    scores: Path
    target: str
    unseen: list[str]  # the other classifiers that scored the images and had no part in them
    data: Path
    predictions: Path
    verdicts: list[Path]
    clean_scores: Path | None = None
    real_features: Path | None = None
    seed: int

    def images_in_hand(self, graph: "Graph") -> int:
        return graph.nodes[self.scores].job.images_in_hand(graph)


class Result(BaseModel):
    """A result is one method's images for one target in one experiment."""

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
    second_judge: Path | None = None
    measures: Path
    pilot: Path | None


class CollectSamples(Job):
    function = "score.collect:collect_samples"
    rules = {"collect_samples": Rule(Phase.REPORT, "samples.csv", published=True)}
    results: list[Result]
    classifiers: dict[str, Path]

    def images_in_hand(self, graph: "Graph") -> int:
        return largest_set(self.results, graph)


class Export(Job):
    function = "score.export:export_failures"
    rules = {"export_failures": Rule(Phase.REPORT, "failures/{name}/", published=True)}
    data: Path
    results: list[Result]
    classifiers: dict[str, Path]

    def images_in_hand(self, graph: "Graph") -> int:
        return largest_set(self.results, graph)


def largest_set(results: list[Result], graph: "Graph") -> int:
    return max((graph.nodes[each.scores].job.images_in_hand(graph) for each in results), default=0)

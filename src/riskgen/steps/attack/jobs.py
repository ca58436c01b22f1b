"""Describes the jobs that pick real images to alter, and look into what the attacks did."""

from pathlib import Path
from typing import TYPE_CHECKING, Literal, Self

from pydantic import BaseModel

from riskgen.steps.generate.jobs import Shard
from riskgen.steps.job import Job
from riskgen.steps.rule import Phase, Rule
from riskgen.steps.work import GRADIENT, PASS, Units
from riskgen.study.conditions import Conditions
from riskgen.study.image_limits import (
    SWEEP_MAPS,
    SWEPT_IMAGES,
)

if TYPE_CHECKING:
    from riskgen.planning.workload import Workload

# As a rule: how many severities the judge sees of an image, and how often a condition breaks one.
SEVERITIES_JUDGED, BREAKING_SHARE = 1.8, 0.3


class PickSources(Job):
    function = "attack.sources:pick_sources"
    rules = {"pick_sources": Rule(Phase.DATA, "work/sources/{name}.parquet")}
    data: Path
    classifier: Path
    split: Literal["test", "train"] = "test"
    count: int
    evenly: bool = False  # as many of each class, rather than in the data's proportions
    store: str  # the folder of source images; not an input


class SweepConditions(Job):
    function = "attack.sweep:sweep"
    rules = {"sweep": Rule(Phase.SCORING, "work/sweeps/{name}/", "network")}
    data: Path
    settings: Conditions
    code: list[Path]
    manifests: list[Path]
    count: int
    classifier: Path
    judge: Path | None
    seed: int

    def work(self, load: "Workload", output: Path) -> Units:
        conditions = len(self.settings.names)
        judged = min(self.count, SWEPT_IMAGES) * (1 + conditions * SEVERITIES_JUDGED)
        maps = min(SWEEP_MAPS, self.count * conditions * BREAKING_SHARE)
        units = [(load.kind(PASS, self.classifier), maps * GRADIENT)]
        return units + (load.passes(self.judge, judged) if self.judge else [])

    def cut_short(self, steps: int) -> Self:
        shorter = self.settings.model_copy(update=self.settings.shortened(defended=False)[0])
        return self.model_copy(update={"count": 1, "settings": shorter})


class Sweep(BaseModel):
    """A sweep holds one `conditions` row's curves for one target."""

    experiment: str
    method: str
    target: str
    folder: Path


class CollectConditions(Job):
    function = "attack.collect:collect_conditions"
    rules = {"collect_conditions": Rule(Phase.REPORT, "conditions.csv", published=True)}
    sweeps: list[Sweep]
    classifiers: dict[str, Path]


class Inspect(Job):
    function = "attack.inspect:inspect"
    rules = {"inspect": Rule(Phase.REPORT, "work/inspections/{name}.npz", "network")}
    kind: str
    count: int  # of images
    shard: Shard
    scores: Path

    def work(self, load: "Workload", output: Path) -> Units:
        return [(load.images_of(self.shard), self.count)]

    def cut_short(self, steps: int) -> Self:
        return self.model_copy(update={"shard": self.shard.shortened()[0], "count": 1})

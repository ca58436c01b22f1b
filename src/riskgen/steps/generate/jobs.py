"""Describes the jobs that choose what a generator starts from, and that run any method."""

from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from pydantic import BaseModel

from riskgen.steps.job import Job
from riskgen.steps.rule import Phase, Rule
from riskgen.steps.work import DENOISE, Units
from riskgen.study.experiments import MethodRow
from riskgen.study.method_settings import Choosing
from riskgen.study.pilot import most_pilot_images

if TYPE_CHECKING:
    from riskgen.planning.workload import Workload
    from riskgen.steps.graph import Graph

# Guesses for an older GPU: an image of a published method, and one call of a small DDPM.
SECONDS_AN_IMAGE, SECONDS_A_CALL = 15, 0.015
UNKNOWN_IMAGES, TRIED_PILOT_IMAGES = 10_000, 2


class Embed(Job):
    function = "generate.embed:embed_images"
    rules = {"embed_images": Rule(Phase.MAKING, "work/embeddings/{name}.npy", "dataset")}
    backbone: Path
    data: Path

    def work(self, load: "Workload", output: Path) -> Units:
        return [(load.kind(DENOISE, self.backbone), load.validation(self.data) / 4)]


class EmbedText(Job):
    function = "generate.embed:embed_text"
    rules = {"embed_text": Rule(Phase.MAKING, "work/text-embeddings/{name}.npz", "network")}
    backbone: Path
    data: Path
    clip_model: str | None
    clip_weights: Path | None

    @property
    def holds_a_large_model(self) -> bool:
        return True


class Screening(BaseModel):
    """A screening says how a generator's samples get their starts, and for which target."""

    data: Path
    backbone: Path
    sources: tuple[str, ...]
    choosing: Choosing
    embeddings: Path | None = None
    classifier: Path | None = None  # where it screens
    predictions: Path | None = None
    seed: int


class FitErrorPredictor(Job, Screening):
    function = "generate.error_predictor:fit_error_predictor"
    rules = {
        "fit_error_predictor": Rule(
            Phase.MAKING, "work/error-predictors/{name}.safetensors", "dataset"
        )
    }


class Spending(BaseModel):
    """A spending shares out images among the classes, by how much each needs them."""

    total: int | None  # if not the job's `per_category` for each class
    predictions: Path  # the target's


class Screen(Job, Screening):
    function = "generate.screen:screen"
    rules = {"screen": Rule(Phase.MAKING, "work/starts/{name}/", "dataset")}
    error_predictor: Path | None = None
    per_category: int
    spending: Spending | None = None
    store: str  # the folder of source images; not an input


class Purify(BaseModel):
    backbone: Path
    t: int


class Shard(Job):
    function = "generate.shards:run_shard"
    rules = {
        "generate": Rule(Phase.MAKING, "work/generated/{name}.parquet", "network"),
        "attack": Rule(Phase.MAKING, "work/attacked/{name}.parquet", "network"),
    }
    row: MethodRow
    code: list[Path] = []  # a user's own method, and what it imports
    store: str  # the folder of images; not an input
    data: Path
    seed: int
    start: int  # counts categories when generating, source images when attacking
    stop: int | None
    planned: int | None = None
    per_category: int | None = None
    classifier: Path | None = None
    other_targets: list[Path] = []
    holder: Path | None = None
    checked: list[Path] = []
    backbone: Path | None = None
    sources: Path | None = None
    screened: Path | None = None
    text_embeds: Path | None = None
    purifier: Purify | None = None
    pilot: Path | None = None

    @property
    def model_imports(self) -> tuple[str, ...]:
        return (f"riskgen.methods.{self.row.info.function.partition(':')[0]}",)

    @property
    def holds_a_large_model(self) -> bool:
        return bool(self.backbone) and self.row.info.needs != "pixels"

    def work(self, load: "Workload", output: Path) -> Units:
        if self.sources:
            count = len(range(load.sources(self.sources))[self.start : self.stop])
        else:
            count = self.planned or len(load.card(self.data).labels) * (self.per_category or 0)
        return [(load.images_of(self), count)]

    def images_in_hand(self, graph: "Graph") -> int:
        return self.planned or UNKNOWN_IMAGES

    def seconds_allowed(self, graph: "Graph") -> float:
        seconds = self.images_in_hand(graph) * SECONDS_AN_IMAGE * self.row.info.cost
        if self.purifier:
            calls = self.row.settings.purifications() * self.purifier.t
            seconds += calls * SECONDS_A_CALL * (1 + self.images_in_hand(graph) / 20)
        return seconds

    def shortened(self) -> tuple[Self, float]:
        """Return a quick form of the shard, and how many times longer the full one takes.

        That ratio is for one image.
        """
        shorter, factor = self.row.settings.shortened(bool(self.purifier))
        changes: dict[str, Any] = {"row": self.row.changed(**shorter)}
        if self.purifier:
            changes["purifier"] = self.purifier.model_copy(update={"t": 1})
            factor *= self.purifier.t
        return self.model_copy(update=changes), factor


class RunPilot(Job):
    function = "generate.pilot:pilot"
    rules = {"pilot": Rule(Phase.MAKING, "work/pilots/{name}.json", "network")}
    shard: Shard
    screen: Screen
    judge: Path | None

    @property
    def holds_a_large_model(self) -> bool:
        return True

    def work(self, load: "Workload", output: Path) -> Units:
        return [(load.images_of(self.shard), most_pilot_images(self.shard.row))]

    def seconds_allowed(self, graph: "Graph") -> float:
        return most_pilot_images(self.shard.row) * SECONDS_AN_IMAGE

    def cut_short(self, steps: int) -> Self:
        shard = self.shard.shortened()[0]
        shard.row = shard.row.changed(pilot_images=TRIED_PILOT_IMAGES)
        return self.model_copy(update={"shard": shard})

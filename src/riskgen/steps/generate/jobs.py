"""Jobs that choose what a method starts from, and run it."""

from pathlib import Path
from typing import Literal

from pydantic import BaseModel

from riskgen.steps.job import Job
from riskgen.study.experiments import MethodRow
from riskgen.study.method_settings import Choosing


class Screen(Job):
    function = "generate.screen:screen"
    data: Path
    backbone: Path
    sources: tuple[str, ...]
    choosing: Choosing
    embeddings: Path | None = None
    classifier: Path | None = None  # where it screens
    predictions: Path | None = None
    per_category: int
    store: str  # the folder of source images; not an input
    seed: int


class PickSources(Job):
    function = "attack.sources:pick_sources"
    data: Path
    classifier: Path
    split: Literal["test", "train"] = "test"
    count: int
    evenly: bool = False  # as many of each class, rather than in the data's proportions
    store: str  # the folder of source images; not an input


class Purify(BaseModel):
    backbone: Path
    t: int


class Shard(Job):
    function = "generate.shards:run_shard"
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


class RunPilot(Job):
    function = "generate.pilot:pilot"
    shard: Shard
    screen: Screen
    judge: Path | None


class Inspect(Job):
    function = "attack.inspect:inspect"
    kind: str
    images: int
    shard: Shard
    scores: Path

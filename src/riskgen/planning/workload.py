"""Helps jobs to count their work, and guesses the seconds that a unit of it takes."""

import math
from collections import defaultdict
from functools import cache
from pathlib import Path

from riskgen.data.dataset import Dataset
from riskgen.models.cards import BackboneCard
from riskgen.planning.resources import ON_GPU
from riskgen.steps import jobs
from riskgen.steps.graph import Graph
from riskgen.steps.work import (
    DENOISE,
    GRADIENT,
    MAKE,
    NAME,
    PASS,
    READ,
    RULE,
    START,
    TRAIN,
    TRAINING,
    Kind,
    Units,
    Work,
)
from riskgen.study.image_limits import (
    PROBE_IMAGES,
)
from riskgen.study.training import Training

# In starts: with no torch, and with transformers or diffusers as well.
LIGHT_START, HEAVY_START = 0.4, 2.0
# A judge asks its namer about all images, or only about doubtful ones.
NAMED_SHARE = 0.4
SMALL_SIDE = 64

# First guesses, for one core. A network's time goes with its weights times its pixels.
GUESSES = {START: 3.0, RULE: 0.5}
SECONDS_TO_DECODE_A_PIXEL, LEAST_SECONDS_A_PIXEL = 3e-8, 3e-7
SECONDS_A_WEIGHT_AND_PIXEL, PIXEL_BACKBONE_FACTOR = 1.2e-13, 30
USUAL_WEIGHTS, COMPACT_WEIGHTS, USUAL_SIDE = 25e6, 4e5, 224


class Workload:
    """A workload counts jobs' work.

    It reads the datasets' cards, so their jobs must have finished.
    """

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.card = cache(Dataset.read_card)
        # What making or training on an image is taken to need until that has been timed.
        self.stand_ins: dict[Kind, Work] = {}

    def of(self, output: Path) -> Work:
        rule, _, job = self.graph.nodes[output]
        work: Work = defaultdict(float)
        work[Kind(START)], work[Kind(RULE, rule)] = self._starts(output), 1
        for kind, units in job.work(self, output):
            work[kind] += units
        return {kind: units for kind, units in work.items() if units}

    def guess(self, kind: Kind) -> float:
        """Guess the seconds for a unit of work on one core, from the size of the files alone."""
        if kind.action in GUESSES:
            return GUESSES[kind.action]
        folder = self.graph.root / kind.subject
        job = self.graph.nodes[folder].job
        if kind.action == READ:
            return 2e-4 + self.card(folder).short_side ** 2 * SECONDS_TO_DECODE_A_PIXEL
        if isinstance(job, jobs.Prepare):
            return self._network_guess(job, kind.action == NAME)
        if isinstance(job, jobs.TrainBackbone):
            return pass_seconds(PIXEL_BACKBONE_FACTOR * COMPACT_WEIGHTS, job.settings.size**2)
        if isinstance(job, jobs.Adapt):
            side = job.settings.size or SMALL_SIDE
            return pass_seconds(_backbone_factor(job.base) * _weights_in(job.base), side**2)
        if not folder.exists():
            return pass_seconds(USUAL_WEIGHTS, SMALL_SIDE**2)
        card = BackboneCard.read(folder)
        side = max(self.card(each).short_side for each in self._datasets if each.exists())
        base = card.additions.get("base", card.folder)
        return pass_seconds(_backbone_factor(base) * _weights_in(base), card.side_for(side) ** 2)

    def kind(self, action: str, output: Path) -> Kind:
        job = self.graph.nodes[output].job
        if isinstance(job, jobs.Retrain):  # a later round's target is the same network
            return self.kind(action, job.classifier)
        return Kind(action, str(output.relative_to(self.graph.root)))

    def images_of(self, shard: jobs.Shard) -> Kind:
        kind = Kind(MAKE, Path(shard.store).name)
        if kind not in self.stand_ins:
            steps = shard.row.settings.steps_an_image
            guides = filter(None, [shard.classifier, shard.holder, *shard.other_targets])
            passes = steps * (GRADIENT if shard.row.info.gradients else 1)
            work = {self.kind(PASS, each): passes for each in guides}
            if shard.backbone:
                work[self.kind(DENOISE, shard.backbone)] = steps
            if shard.purifier:
                calls = shard.row.settings.purifications() * shard.purifier.t
                work[self.kind(DENOISE, shard.purifier.backbone)] = calls
            self.stand_ins[kind] = work
        return kind

    @property
    def _datasets(self) -> list[Path]:
        return list(self.graph.of_rule("index_data"))

    def _starts(self, output: Path) -> float:
        if self.graph.nodes[output].rule not in ON_GPU | {"open_backbone"}:
            return LIGHT_START
        used = [self.graph.nodes[each].job for each in (output, *self.graph.inputs(output))]
        heavy = any(
            isinstance(job, jobs.OpenBackbone)
            or (isinstance(job, jobs.Prepare) and job.spec.traits.slow_to_import)
            for job in used
        )
        return HEAVY_START if heavy else 1.0

    def passes(self, classifier: Path, images: float) -> Units:
        job = self.graph.nodes[classifier].job
        named = NAMED_SHARE * images if isinstance(job, jobs.Prepare) and job.namer else 0
        return [(self.kind(PASS, classifier), images), (self.kind(NAME, classifier), named)]

    def training(
        self, network: Path, job: jobs.Prepare, recipe: Training, rows: int
    ) -> tuple[Kind, float]:
        passes = self.kind(PASS, network)
        if job.spec.traits.frozen_trunk:
            return passes, min(rows, recipe.images or PROBE_IMAGES)
        rows = min(rows, recipe.images or rows)
        steps = recipe.steps_for(rows, self._pixels(job))
        steps = steps or recipe.epochs * math.ceil(rows / recipe.batch_size)
        self.stand_ins[kind := self.kind(TRAIN, network)] = {passes: TRAINING}
        return kind, steps * min(rows, recipe.batch_size)

    def count(self, data: Path, *splits: str) -> int:
        """Count the images of these splits, or with none named, all in use, the unlabelled too."""
        card = self.card(data)
        if splits:
            return sum(card.counts.get(split, 0) for split in splits)
        return card.unlabelled + sum(v for k, v in card.counts.items() if not k.startswith("spare"))

    def sources(self, picked: Path) -> int:
        job = self.graph.nodes[picked].job
        assert isinstance(job, jobs.PickSources)
        return min(job.count, self.count(job.data, job.split))

    def validation(self, data: Path) -> int:
        return self.count(data, "val") or self.count(data, "test")

    def _network_guess(self, job: jobs.Prepare, of_namer: bool) -> float:
        if of_namer:  # half of its weights are for text
            return pass_seconds(_weights_in(job.namer) / 2, USUAL_SIDE**2)
        weights = 0 if job.spec.traits.small else _weights_in(job.weights or job.origin)
        return pass_seconds(weights, self._pixels(job))

    def _pixels(self, job: jobs.Prepare) -> int:
        small = min(self.card(job.data).short_side, SMALL_SIDE)
        return math.prod(job.spec.size or (small if job.spec.traits.small else USUAL_SIDE,) * 2)


def pass_seconds(weights: float, pixels: int) -> float:
    return pixels * (LEAST_SECONDS_A_PIXEL + weights * SECONDS_A_WEIGHT_AND_PIXEL)


def _backbone_factor(folder: Path) -> float:
    return 1 if (folder / "vae").exists() else PIXEL_BACKBONE_FACTOR


def _weights_in(path: Path | None) -> float:
    """Guess the number of weights from the largest file there, at four bytes a weight."""
    if not path or not path.exists() or path.suffix == ".py":
        return USUAL_WEIGHTS
    files = filter(Path.is_file, [path, *path.rglob("*")])
    return max((file.stat().st_size for file in files), default=0) / 4

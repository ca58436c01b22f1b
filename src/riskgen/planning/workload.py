"""How much work of each kind a job holds, and a first guess at the seconds that a unit takes."""

import math
from collections import defaultdict
from functools import cache
from pathlib import Path
from typing import NamedTuple

from riskgen.data.dataset import Dataset
from riskgen.models.cards import BackboneCard, ClassifierCard
from riskgen.planning.resources import ON_GPU
from riskgen.steps import jobs
from riskgen.steps.graph import Graph
from riskgen.study.image_limits import (
    AUDIT_SMALL_SIDE,
    AUDITED_IF_LARGE,
    AUDITED_IF_SMALL,
    CONDITIONS_AN_IMAGE,
    IMAGES_UNDER_CONDITIONS,
    JUDGE_TEST_IMAGES,
    NAMED_IMAGES,
    PROBE_IMAGES,
    SWEEP_MAPS,
    SWEPT_IMAGES,
)
from riskgen.study.pilot import most_pilot_images
from riskgen.study.training import Training


class Kind(NamedTuple):
    """What one unit of work is."""

    action: str
    subject: str = ""


Work = dict[Kind, float]

START = "start"  # of a process that imports torch
RULE = "rule"  # what every job of a rule does, whatever its size
READ, MAKE = "read", "make"  # an image decoded, or made by a method
PASS, NAME, DENOISE = "pass", "name", "denoise"  # an image through a classifier, namer or backbone
TRAIN = "train"  # an image in a classifier's training step
# In starts: with no torch, and with transformers or diffusers as well.
LIGHT_START, HEAVY_START = 0.4, 2.0
# In passes: with a backward pass, and scoring with its retakes of the images that are wrong.
GRADIENT, TRAINING, SCORING = 3.0, 3.5, 6.0
# A judge asks its namer about all images, or only about doubtful ones.
NAMED_SHARE = 0.4
# Of the attack in the judge's audit.
AUDIT_STEPS = 10
# As a rule: how many severities the judge sees of an image, and how often a condition breaks one.
SEVERITIES_JUDGED, BREAKING_SHARE = 1.8, 0.3
BACKBONE_BATCH, SMALL_SIDE = 64, 64

# First guesses, for one core. A network's time goes with its weights times its pixels.
GUESSES = {START: 3.0, RULE: 0.5}
SECONDS_TO_DECODE_A_PIXEL, LEAST_SECONDS_A_PIXEL = 3e-8, 3e-7
SECONDS_A_WEIGHT_AND_PIXEL, PIXEL_BACKBONE_FACTOR = 1.2e-13, 30
# About as many as the check of a correct preprocessing takes.
PREPROCESSING_PASSES = 600
USUAL_WEIGHTS, COMPACT_WEIGHTS, USUAL_SIDE = 25e6, 4e5, 224


class Workload:
    """Reads the datasets' cards, so their jobs must have finished."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self._card = cache(Dataset.read_card)
        # What making or training on an image is taken to need until that has been timed.
        self.stand_ins: dict[Kind, Work] = {}

    def of(self, output: Path) -> Work:
        rule, _, job = self.graph.nodes[output]
        work: Work = defaultdict(float)
        work[Kind(START)], work[Kind(RULE, rule)] = self._starts(output), 1
        for kind, units in self._units(output, job):
            work[kind] += units
        return {kind: units for kind, units in work.items() if units}

    def guess(self, kind: Kind) -> float:
        """Seconds a unit on one core, from the size of the files alone."""
        if kind.action in GUESSES:
            return GUESSES[kind.action]
        folder = self.graph.root / kind.subject
        job = self.graph.nodes[folder].job
        if kind.action == READ:
            return 2e-4 + self._card(folder).short_side ** 2 * SECONDS_TO_DECODE_A_PIXEL
        if isinstance(job, jobs.Prepare):
            return self._network_guess(job, kind.action == NAME)
        if isinstance(job, jobs.TrainBackbone):
            return _pass_seconds(PIXEL_BACKBONE_FACTOR * COMPACT_WEIGHTS, job.settings.size**2)
        if not folder.exists():
            return _pass_seconds(USUAL_WEIGHTS, SMALL_SIDE**2)
        card = BackboneCard.read(folder)
        side = max(self._card(each).short_side for each in self._datasets if each.exists())
        factor = PIXEL_BACKBONE_FACTOR if "pixels" in card.offers else 1
        return _pass_seconds(factor * _weights_in(card.folder), card.side_for(side) ** 2)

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

    def _units(self, output: Path, job: jobs.Job) -> list[tuple[Kind, float]]:
        match job:
            case jobs.Index():
                card = self._card(output)
                return [(self.kind(READ, output), card.listed + card.unlabelled)]
            case jobs.Prepare():
                return self._preparing(output, job)
            case jobs.Predict():
                held_out = self._count(job.data, "val", "test", "unseen")
                tested = min(JUDGE_TEST_IMAGES, self._count(job.data, "test"))
                return self._passes(job.classifier, tested if job.is_judge else held_out)
            case jobs.AuditJudge():
                return self._auditing(job)
            case jobs.TrainBackbone():
                passes = TRAINING * job.settings.steps * BACKBONE_BATCH
                return [(self.kind(DENOISE, output), passes)]
            case jobs.Embed():
                return [(self.kind(DENOISE, job.backbone), self._validation(job.data) / 4)]
            case jobs.RealFeatures() if not job.extractor.inception:
                return [(self.kind(PASS, job.extractor.folder), self._validation(job.data))]
            case jobs.Shard():
                return [(self.images_of(job), self._planned(job))]
            case jobs.RunPilot():
                return [(self.images_of(job.shard), most_pilot_images(job.shard.row))]
            case jobs.Inspect():
                return [(self.images_of(job.shard), job.images)]
            case jobs.Score():
                return self._scoring(job)
            case jobs.Retrain():
                return self._retraining(job)
            case jobs.SweepConditions():
                return self._sweeping(job)
            case jobs.Screen() | jobs.EmbedText() | jobs.FindSlices():
                return []
        return self._of_any_other_job(output)

    def _of_any_other_job(self, output: Path) -> list[tuple[Kind, float]]:
        """If it may use a GPU, it is taken to show all of its data to each of its classifiers."""
        if self.graph.nodes[output].rule not in ON_GPU:
            return []
        inputs = {each: self.graph.nodes[each].job for each in self.graph.inputs(output)}
        images = sum(self._count(k) for k, job in inputs.items() if isinstance(job, jobs.Index))
        networks = [k for k, job in inputs.items() if isinstance(job, jobs.Prepare)]
        return [each for network in networks for each in self._passes(network, images)]

    def _passes(self, classifier: Path, images: float) -> list[tuple[Kind, float]]:
        job = self.graph.nodes[classifier].job
        named = NAMED_SHARE * images if isinstance(job, jobs.Prepare) and job.namer else 0
        return [(self.kind(PASS, classifier), images), (self.kind(NAME, classifier), named)]

    def _preparing(self, output: Path, job: jobs.Prepare) -> list[tuple[Kind, float]]:
        if not self._is_trained(output, job):
            checked = job.spec.check_preprocessing and (job.weights or job.spec.traits.is_program)
            passes = min(PREPROCESSING_PASSES, 8 * self._count(job.data)) if checked else 0
            return [(self.kind(PASS, output), passes)]
        rows = self._count(job.data, *(("train", "val") if job.is_judge else ("train",)))
        recipe = job.spec.train or job.usual_recipe
        named = min(NAMED_IMAGES, rows) if job.namer else 0
        return [self._training(output, job, recipe, rows), (self.kind(NAME, output), named)]

    def _training(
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

    def _retraining(self, job: jobs.Retrain) -> list[tuple[Kind, float]]:
        base, tested = job.base, self._count(job.base.data, "val", "test", "unseen")
        sample = min(IMAGES_UNDER_CONDITIONS, self._count(base.data, "test"))
        under_conditions = CONDITIONS_AN_IMAGE * sample if job.tested_under else 0
        if job.untouched:
            return [(self.kind(PASS, job.classifier), under_conditions)]
        recipe = Training(recipe="refine")
        if job.start != "finetune" and self._is_trained(job.classifier, base):
            recipe = base.spec.train or base.usual_recipe
        elif job.start == "afresh":
            recipe = Training()
        rows = self._count(base.data, "train") + job.unlabelled * self._card(base.data).unlabelled
        return [
            self._training(job.classifier, base, recipe.changed_by(job.recipe), rows),
            (self.kind(PASS, job.classifier), tested + under_conditions),
        ]

    def _auditing(self, job: jobs.AuditJudge) -> list[tuple[Kind, float]]:
        cards = [ClassifierCard.read(card) for card, _ in job.targets.values() if card.exists()]
        sides = [self._card(job.data).short_side, *(min(c.conventions.view.size) for c in cards)]
        small = max(sides) <= AUDIT_SMALL_SIDE
        most, tested = (
            AUDITED_IF_SMALL if small else AUDITED_IF_LARGE,
            self._count(job.data, "test"),
        )
        attacked = min(most, tested)
        return self._passes(job.judge, 2 * min(most / 2, tested) + attacked * len(job.targets)) + [
            (self.kind(PASS, folder), attacked * AUDIT_STEPS * GRADIENT)
            for folder, _ in job.targets.values()
        ]

    def _scoring(self, job: jobs.Score) -> list[tuple[Kind, float]]:
        wanted = job.count * (1 if job.sources else len(self._card(job.data).labels))
        if job.sources:
            wanted = min(wanted, self._sources(job.sources))
        passes = wanted * (SCORING if job.manifests else 2)
        units = [(self.kind(PASS, each), passes) for each in job.classifiers.values()]
        if job.purifier:
            units += [(self.kind(DENOISE, job.purifier.backbone), wanted * job.purifier.t)]
        return units + (self._passes(job.judge, wanted) if job.judge else [])

    def _sweeping(self, job: jobs.SweepConditions) -> list[tuple[Kind, float]]:
        conditions = len(job.settings.names)
        judged = min(job.count, SWEPT_IMAGES) * (1 + conditions * SEVERITIES_JUDGED)
        maps = min(SWEEP_MAPS, job.count * conditions * BREAKING_SHARE)
        units = [(self.kind(PASS, job.classifier), maps * GRADIENT)]
        return units + (self._passes(job.judge, judged) if job.judge else [])

    def _planned(self, job: jobs.Shard) -> int:
        if job.sources:
            return len(range(self._sources(job.sources))[job.start : job.stop])
        return job.planned or len(self._card(job.data).labels) * (job.per_category or 0)

    def _count(self, data: Path, *splits: str) -> int:
        """With no split named, all that the study uses, the unlabelled too."""
        card = self._card(data)
        if splits:
            return sum(card.counts.get(split, 0) for split in splits)
        return card.unlabelled + sum(v for k, v in card.counts.items() if not k.startswith("spare"))

    def _is_trained(self, output: Path, job: jobs.Prepare) -> bool:
        """Whether a user's function loads its own weights shows only when it has been called."""
        return ClassifierCard.read(output).trained_here if output.exists() else job.spec.may_train

    def _sources(self, picked: Path) -> int:
        job = self.graph.nodes[picked].job
        assert isinstance(job, jobs.PickSources)
        return min(job.count, self._count(job.data, job.split))

    def _validation(self, data: Path) -> int:
        return self._count(data, "val") or self._count(data, "test")

    def _network_guess(self, job: jobs.Prepare, of_namer: bool) -> float:
        if of_namer:  # half of its weights are for text
            return _pass_seconds(_weights_in(job.namer) / 2, USUAL_SIDE**2)
        weights = 0 if job.spec.traits.small else _weights_in(job.weights or job.origin)
        return _pass_seconds(weights, self._pixels(job))

    def _pixels(self, job: jobs.Prepare) -> int:
        small = min(self._card(job.data).short_side, SMALL_SIDE)
        return math.prod(job.spec.size or (small if job.spec.traits.small else USUAL_SIDE,) * 2)


def _pass_seconds(weights: float, pixels: int) -> float:
    return pixels * (LEAST_SECONDS_A_PIXEL + weights * SECONDS_A_WEIGHT_AND_PIXEL)


def _weights_in(path: Path | None) -> float:
    """From the largest file there, at four bytes a weight."""
    if not path or not path.exists() or path.suffix == ".py":
        return USUAL_WEIGHTS
    files = filter(Path.is_file, [path, *path.rglob("*")])
    return max((file.stat().st_size for file in files), default=0) / 4

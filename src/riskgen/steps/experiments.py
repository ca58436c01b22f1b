"""Plans each experiment's images and their scores."""

import math
from collections import defaultdict
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from riskgen.errors import UserError
from riskgen.runtime.seeds import derive_seed
from riskgen.steps import jobs, origins
from riskgen.steps.graph import slug
from riskgen.steps.models.plan import Assets
from riskgen.study.conditions import Conditions
from riskgen.study.experiments import MAX_SAMPLES, Experiment, MethodRow
from riskgen.study.sources import SOURCES

IMAGES_PER_SHARD = 250
MAX_SHARDS = 20_000


@dataclass(frozen=True)
class ImageSet:
    """The images that one row of an experiment makes for one target."""

    experiment_name: str
    experiment: Experiment
    method: str
    target: str
    round: int = 0  # of retraining
    split: Literal["test", "train"] = "test"  # that an attack alters

    def seed(self, study_seed: int) -> int:
        return derive_seed(study_seed, "round", self.round) if self.round else study_seed

    @property
    def row(self) -> MethodRow:
        return self.experiment.methods[self.method]

    @property
    def count(self) -> int:
        return self.experiment.per_category or self.experiment.images or 0

    @property
    def dataset(self) -> str:
        return str(self.experiment.dataset)

    @property
    def is_of_conditions(self) -> bool:
        return isinstance(self.row.settings, Conditions)

    @property
    def other_targets(self) -> list[str]:
        return [name for name in self.row.settings.also_aims_at if name != self.target]

    @property
    def name(self) -> str:
        """Equal for rows that need the same images, whatever they are called."""
        settings = self.row.settings
        owner = self.target if settings.uses_target else self.dataset
        defence = self.experiment.defence if self.row.info.sees_purifier else None
        key: list[object] = [settings.changes, defence and defence.model_dump()]
        if self.round:
            key += [self.round, self.target]
        if self.split != "test":
            key += [self.split, self.count]
        if self.row.file:
            key += [self.row.method, self.row.generates]
        return slug(self.row.method.rpartition(":")[2], owner, key=key)


def code_of(row: MethodRow) -> list[Path]:
    """The user's files that a row runs, and what they import."""
    return [each for file in row.own_files for each in (file, *origins.companions(file))]


class Experiments:
    def __init__(self, assets: Assets) -> None:
        self.assets, self.graph, self.study = assets, assets.graph, assets.study
        self.image_sets = [
            ImageSet(name, experiment, method, target)
            for name, experiment in self.study.experiments.items()
            if self.study.only is None or name in self.study.only
            for target in experiment.targets
            for method in experiment.methods
            if method not in self.study.skip
        ]
        sharing = defaultdict(list)
        for each in self.image_sets:
            sharing[each.name].append(each)
        largest = [max(group, key=lambda each: each.count) for group in sharing.values()]
        self.pilots: dict[str, Path] = {}
        self.shards = {each.name: self._shards(each) for each in largest}
        self.results = [self._result(each) for each in self.image_sets]
        self.sweeps = [
            self._sweep(each, settings)
            for each in self.image_sets
            if isinstance(settings := each.row.settings, Conditions)
        ]
        self.later_rounds: list[jobs.Result] = []
        targets: dict[str, list[str]] = defaultdict(list)
        for each in self.image_sets:
            targets[each.dataset] += [each.target, *each.other_targets]
        audits = {name: assets.audit(name, list(dict.fromkeys(v))) for name, v in targets.items()}
        self.audits = {dataset: audit for dataset, audit in audits.items() if audit}

    def later_round(self, first: jobs.Result, target: str, number: int) -> jobs.Result:
        """The same row again, with fresh noise, for a target that has been retrained.

        An attack alters training images here, since the test images must stay unseen.
        """
        alone = {"targets": [target], "transfer": [], "features": None, "defence": None}
        experiment = self.study.experiments[first.experiment].model_copy(update=alone)
        image_set = ImageSet(first.experiment, experiment, first.method, target, number)
        if experiment.images:
            image_set = replace(image_set, split="train")
        self.shards[image_set.name] = self._shards(image_set)
        result = self._result(image_set)
        if experiment.images:
            result.method, result.control = f"{result.method} on training images", None
        self.later_rounds.append(result)
        return self.later_rounds[-1]

    def _shards(self, image_set: ImageSet) -> list[Path]:
        assets, experiment, row = self.assets, image_set.experiment, image_set.row
        settings, data = row.settings, assets.dataset(image_set.dataset)
        judge = assets.judge(image_set.dataset)
        for name in [image_set.target, *image_set.other_targets] if row.info.gradients else []:
            if name in self.study.classifiers and not self.study.classifiers[name].gives_gradients:
                raise UserError(
                    f"experiments.{image_set.experiment_name}: '{image_set.method}' needs "
                    f"gradients, and '{name}' is an ONNX model, which has none. "
                    "Use `conditions` instead."
                )
        template = jobs.Shard(
            row=row.resolved,
            code=code_of(row),
            store=str(self.graph.root / "images" / image_set.name),
            data=data,
            seed=image_set.seed(self.study.seed),
            start=0,
            stop=None,
            per_category=experiment.per_category,
            purifier=assets.purifier(experiment) if row.info.sees_purifier else None,
        )
        if row.info.backbone:
            template.backbone = assets.backbone(row.model_dump()["diffusion"])
        if settings.uses_target:
            template.classifier = assets.classifier(image_set.target)
        template.other_targets = [assets.classifier(name) for name in image_set.other_targets]
        if holder := self._holder(image_set):
            template.holder = assets.classifier(holder)
        # No costly job starts before the targets have shown their clean accuracy.
        checked = (
            [image_set.target, *image_set.other_targets]
            if settings.uses_target
            else experiment.targets[:1]
        )
        template.checked = [assets.predictions(name) for name in checked]
        if judge:
            assets.predictions(judge)

        if experiment.per_category:
            units, per_unit = assets.category_counts[image_set.dataset], experiment.per_category
            size = experiment.categories_per_shard or max(1, IMAGES_PER_SHARD // per_unit)
            self._add_starts(image_set, template)
        else:
            units, per_unit, size = image_set.count, 1, experiment.images_per_shard
            template.sources = self._sources(image_set)
        if units is None:  # an archive that is yet to be downloaded
            return [self.graph.add(experiment.kind, image_set.name, template)]
        if units * per_unit > MAX_SAMPLES or units / size > MAX_SHARDS:
            raise UserError(
                f"experiments.{image_set.experiment_name}: a method may have at most "
                f"{MAX_SAMPLES:,} images in {MAX_SHARDS:,} shards."
            )
        shards = []
        for number in range(math.ceil(units / size)):
            start, stop = number * size, min(units, (number + 1) * size)
            bounds = {"start": start, "stop": stop, "planned": (stop - start) * per_unit}
            name = f"{image_set.name}-{number}"
            shards.append(self.graph.add(experiment.kind, name, template.model_copy(update=bounds)))
        return shards

    def _add_starts(self, image_set: ImageSet, shard: jobs.Shard) -> None:
        """Give a generator's shards what their samples start from, and what guides them."""
        assets, row, settings = self.assets, image_set.row, image_set.row.settings
        if not shard.backbone:
            return
        diffusion = row.model_dump()["diffusion"]
        screen = jobs.Screen(
            data=shard.data,
            backbone=shard.backbone,
            sources=row.sources,
            choosing=settings.choosing,
            per_category=image_set.count,
            store=str(self.graph.root / "sources"),
            seed=shard.seed,
        )
        if any(SOURCES[source].needs == "embeddings" for source in row.sources):
            screen.embeddings = assets.embeddings(image_set.dataset, diffusion)
        if screen.choosing.predictor:
            screen.classifier = assets.classifier(image_set.target)
            screen.predictions = assets.predictions(image_set.target)
        if settings.needs_text:
            shard.text_embeds = assets.text_embeddings(image_set.dataset, diffusion)
        if settings.needs_pilot:
            shard.pilot = self._pilot(image_set, shard, screen)
        shard.screened = self._add("screen", image_set.dataset, screen)

    def _holder(self, image_set: ImageSet) -> str | None:
        if not image_set.row.settings.needs_holder:
            return None
        return self.assets.holder(image_set.dataset, [image_set.target, *image_set.other_targets])

    def _pilot(self, image_set: ImageSet, shard: jobs.Shard, screen: jobs.Screen) -> Path:
        judge = self.assets.judge(image_set.dataset)
        job = jobs.RunPilot(
            shard=shard.model_copy(update={"per_category": None}),
            screen=screen.model_copy(update={"per_category": 0}),
            judge=self.assets.classifier(judge) if judge else None,
        )
        self.pilots[image_set.name] = self.graph.add("pilot", image_set.name, job)
        return self.pilots[image_set.name]

    def _sources(self, image_set: ImageSet) -> Path:
        """A target's attacks on test images share theirs. Conditions are judged class by class,
        so they take as many of each.
        """
        evenly = image_set.is_of_conditions
        attacks = [each for each in self.image_sets if each.experiment.images]
        sharing = [
            each
            for each in attacks
            if each.target == image_set.target and each.is_of_conditions == evenly
        ]
        job = jobs.PickSources(
            data=self.assets.dataset(image_set.dataset),
            classifier=self.assets.classifier(image_set.target),
            split=image_set.split,
            count=max(each.count for each in [image_set, *sharing]),
            evenly=evenly,
            store=str(self.graph.root / "sources"),
        )
        name = slug(image_set.target, "evenly") if evenly else slug(image_set.target)
        if image_set.split != "test":
            name = slug(image_set.target, "train", job.count)
        return self.graph.add("pick_sources", name, job)

    def _result(self, image_set: ImageSet) -> jobs.Result:
        assets, experiment = self.assets, image_set.experiment
        judge, extractor = assets.judge(image_set.dataset), assets.extractor(experiment)
        # A set that all targets share is scored once, by all of them.
        own = [image_set.target] if image_set.row.settings.uses_target else experiment.targets
        scorers = dict.fromkeys([*own, *experiment.transfer])
        for name in scorers:
            assets.predictions(name)
        scoring = jobs.Score(
            data=assets.dataset(image_set.dataset),
            manifests=self.shards[image_set.name],
            count=image_set.count,
            sources=self._sources(image_set) if experiment.images else None,
            attacked=image_set.target if experiment.images else None,
            classifiers={name: assets.classifier(name) for name in scorers},
            judge=assets.classifier(judge) if judge else None,
            extractor=extractor,
            purifier=assets.purifier(experiment),
            seed=self.study.seed,
        )
        scores = self._add("score", image_set.name, scoring)
        holder = self._holder(image_set)
        seen = (image_set.target, *image_set.other_targets, holder)
        measuring = jobs.Measure(
            scores=scores,
            target=image_set.target,
            unseen=[name for name in experiment.transfer if name not in seen],
            data=assets.dataset(image_set.dataset),
            predictions=assets.predictions(image_set.target),
            verdicts=assets.verdicts,
            seed=self.study.seed,
        )
        if experiment.images:
            clean = scoring.model_copy(update={"manifests": [], "judge": None})
            measuring.clean_scores = self._add("score", f"sources-{image_set.target}", clean)
        elif extractor:
            features = jobs.RealFeatures(extractor=extractor, data=measuring.data)
            measuring.real_features = self._add("real_features", image_set.dataset, features)
        return jobs.Result(
            experiment=image_set.experiment_name,
            method=image_set.method,
            control=experiment.control_of(
                image_set.method,
                [name for name in experiment.methods if name not in self.study.skip],
            ),
            target=image_set.target,
            transfer=experiment.transfer,
            row=image_set.row,
            data=measuring.data,
            predictions=measuring.predictions,
            scores=scores,
            clean_scores=measuring.clean_scores,
            backbone=assets.backbone(image_set.row.model_dump()["diffusion"])
            if image_set.row.info.backbone
            else None,
            holder=assets.classifier(holder) if holder else None,
            pilot=self.pilots.get(image_set.name),
            measures=self._add("metrics", image_set.name, measuring),
        )

    def _sweep(self, image_set: ImageSet, settings: Conditions) -> jobs.Sweep:
        judge = self.assets.judge(image_set.dataset)
        job = jobs.SweepConditions(
            settings=settings,
            code=code_of(image_set.row),
            data=self.assets.dataset(image_set.dataset),
            manifests=self.shards[image_set.name],
            count=image_set.count,
            classifier=self.assets.classifier(image_set.target),
            judge=self.assets.classifier(judge) if judge else None,
            seed=self.study.seed,
        )
        return jobs.Sweep(
            experiment=image_set.experiment_name,
            method=image_set.method,
            target=image_set.target,
            folder=self._add("sweep", image_set.name, job),
        )

    def _add(self, rule: str, name: str, job: jobs.Job) -> Path:
        """Named by its content, so that equal jobs are one job."""
        return self.graph.add(rule, slug(name, key=job.model_dump(mode="json")), job)

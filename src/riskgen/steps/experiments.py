"""Plans each experiment's images and their scores."""

import math
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

from riskgen.steps import jobs
from riskgen.steps.attack.plan import plan_sweep
from riskgen.steps.generate.plan import plan_shards
from riskgen.steps.image_sets import ImageSet
from riskgen.steps.models.plan import Assets
from riskgen.steps.real.plan import plan_audit
from riskgen.steps.score.plan import plan_result
from riskgen.study.conditions import Conditions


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
        self.shards = {each.name: plan_shards(self, each) for each in largest}
        self.results = [plan_result(self, each) for each in self.image_sets]
        self.sweeps = [
            plan_sweep(self, each, settings)
            for each in self.image_sets
            if isinstance(settings := each.row.settings, Conditions)
        ]
        self.later_rounds: list[jobs.Result] = []
        targets: dict[str, list[str]] = defaultdict(list)
        for each in self.image_sets:
            targets[each.dataset] += [each.target, *each.other_targets]
        audits = {
            name: plan_audit(assets, name, list(dict.fromkeys(v))) for name, v in targets.items()
        }
        self.audits = {dataset: audit for dataset, audit in audits.items() if audit}

    def teaching_images(
        self, first: jobs.Result, target: str, number: int, total: int | None
    ) -> Path:
        """Plan a row's images for one round of training, and their labels."""
        experiment = self.study.experiments[first.experiment]
        if total:
            classes = self.assets.category_counts[str(experiment.dataset)] or 1
            experiment = experiment.model_copy(update={"per_category": math.ceil(total / classes)})
        image_set = ImageSet(
            first.experiment, experiment, first.method, target, number, teaches=True, total=total
        )
        judge = str(self.assets.judge(image_set.dataset))
        job = jobs.LabelImages(
            data=first.data,
            manifests=plan_shards(self, image_set),
            judge=self.assets.classifier(judge),
            judged=self.assets.predictions(judge),
            predictions=first.predictions,
        )
        return self.graph.add_by_content("label_images", image_set.name, job)

    def later_round(self, first: jobs.Result, target: str, number: int) -> jobs.Result:
        """Plan the same row again, with fresh noise, for a target that has been retrained.

        An attack alters training images here, since the test images must stay unseen.
        """
        alone = {"targets": [target], "transfer": [], "features": None, "defence": None}
        experiment = self.study.experiments[first.experiment].model_copy(update=alone)
        image_set = ImageSet(first.experiment, experiment, first.method, target, number)
        if experiment.images:
            image_set = replace(image_set, split="train")
        self.shards[image_set.name] = plan_shards(self, image_set)
        result = plan_result(self, image_set)
        if experiment.images:
            result.method, result.control = f"{result.method} on training images", None
        self.later_rounds.append(result)
        return self.later_rounds[-1]

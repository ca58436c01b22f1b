"""Runs every job of a study once, on a few images and with a few steps."""

import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pandas as pd

from riskgen.checkup.rehearsal import Rehearsal
from riskgen.runtime.progress import Progress
from riskgen.steps import jobs
from riskgen.steps.context import Limits
from riskgen.study.config import Study
from riskgen.study.experiments import MAX_SAMPLES

MOST_IMAGES, TRAINING_STEPS, PILOT_IMAGES = 64, 2, 2
# A first batch pays for warming up, which matters only where the batch is this quick.
QUICK_SECONDS = 1.0
ONE_BATCH = Limits(batches=1)


def smaller(study: Study, classes: Mapping[str, int]) -> Study:
    """Cut a study down to one shard for each set of images, and one seed for each arm."""
    experiments = {}
    for name, each in study.experiments.items():
        changes: dict[str, Any] = {"images_per_shard": MAX_SAMPLES}
        if each.per_category:
            a_batch = math.ceil(MOST_IMAGES / classes.get(str(each.dataset), 1))
            changes["per_category"] = min(each.per_category, a_batch)
            changes["categories_per_shard"] = MAX_SAMPLES
        else:
            changes["images"] = min(each.images or 0, MOST_IMAGES)
        if each.retrain:
            changes["retrain"] = each.retrain.model_copy(update={"seeds": 1})
        experiments[name] = each.model_copy(update=changes)
    return study.model_copy(update={"experiments": experiments})


class Trials:
    def __init__(self, rehearsal: Rehearsal, images: int) -> None:
        """`images` says how many of a method's batch go on to be scored."""
        self.rehearsal, self.graph, self._images = rehearsal, rehearsal.graph, images
        self.seconds_an_image: dict[str, float] = {}  # by set, at the full settings
        self.seconds_making: dict[Path, float] = {}

    def run(self, output: Path) -> None:
        node = self.graph.nodes[output]
        if isinstance(node.job, jobs.Shard):
            self._time_a_batch(output, node.job)
        else:
            self.graph.nodes[output] = node._replace(job=cut_short(node.job))
            self.rehearsal.run(output)

    def _time_a_batch(self, output: Path, job: jobs.Shard) -> None:
        shard, factor = _shortened(job)
        self.rehearsal.run(output, shard, limits=ONE_BATCH)
        progress = Progress.read(output)
        assert progress and progress.made
        self.seconds_making[output] = progress.seconds
        if progress.seconds < QUICK_SECONDS:
            again = shard.model_copy(update={"store": f"{shard.store}-again"})
            other = output.with_stem(f"{output.stem}-again")
            progress = (
                Progress.read(self.rehearsal.run(output, again, other, ONE_BATCH)) or progress
            )
        self.seconds_an_image[Path(job.store).name] = factor * progress.seconds / progress.made
        pd.read_parquet(output)[: self._images].to_parquet(output)


def cut_short(job: jobs.Job, steps: int = TRAINING_STEPS) -> jobs.Job:
    changes: dict[str, Any] = {}
    match job:
        case jobs.Prepare():
            own, usual = (
                recipe and recipe.model_copy(update={"steps": steps})
                for recipe in (job.spec.train, job.usual_recipe)
            )
            changes = {"spec": job.spec.model_copy(update={"train": own}), "usual_recipe": usual}
        case jobs.Retrain():
            changes = {"base": cut_short(job.base), "recipe": job.recipe | {"steps": steps}}
        case jobs.TrainBackbone():
            changes = {"settings": job.settings.model_copy(update={"steps": 1})}
        case jobs.Predict():
            # A ready-made model has been tested on more images, and any other is not trained yet.
            changes = {"min_accuracy": 0.0, "check_class_order": False}
        case jobs.RunPilot():
            shard = _shortened(job.shard)[0]
            shard.row = shard.row.changed(pilot_images=PILOT_IMAGES)
            changes = {"shard": shard}
        case jobs.Inspect():
            changes = {"shard": _shortened(job.shard)[0], "images": 1}
        case jobs.SweepConditions():
            shorter = job.settings.model_copy(update=job.settings.shortened(defended=False)[0])
            changes = {"count": 1, "settings": shorter}
        case jobs.Score() if job.purifier:
            changes = {"purifier": job.purifier.model_copy(update={"t": 1})}
    return job.model_copy(update=changes)


def _shortened(job: jobs.Shard) -> tuple[jobs.Shard, float]:
    """Return a quick form of the shard, and how many times longer the full one takes an image."""
    shorter, factor = job.row.settings.shortened(bool(job.purifier))
    changes: dict[str, Any] = {"row": job.row.changed(**shorter)}
    if job.purifier:
        changes["purifier"] = job.purifier.model_copy(update={"t": 1})
        factor *= job.purifier.t
    return job.model_copy(update=changes), factor

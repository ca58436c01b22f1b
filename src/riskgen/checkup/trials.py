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

MOST_IMAGES, TRAINING_STEPS = 64, 2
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
        """Set up the trials. `images` says how many of a method's batch go on to be scored."""
        self.rehearsal, self.graph, self._images = rehearsal, rehearsal.graph, images
        self.seconds_an_image: dict[str, float] = {}  # by set, at the full settings
        self.seconds_making: dict[Path, float] = {}

    def run(self, output: Path) -> None:
        node = self.graph.nodes[output]
        if isinstance(node.job, jobs.Shard):
            self._time_a_batch(output, node.job)
        else:
            self.graph.nodes[output] = node._replace(job=node.job.cut_short(TRAINING_STEPS))
            self.rehearsal.run(output)

    def _time_a_batch(self, output: Path, job: jobs.Shard) -> None:
        shard, factor = job.shortened()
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

"""What each job asks of the machine or the cluster. None of this changes a result."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from riskgen.planning.plan import Plan
from riskgen.runtime.gpus import visible_gpus
from riskgen.study import jobs

SMALL_MB, LIGHT_MB, NETWORK_MB, UNCLIP_MB = 3000, 4000, 8000, 20_000
MOST_THREADS, GPU_THREADS = 8, 4
BASE_MINUTES, TRAINING_SECONDS, SCREENING_SECONDS = 30, 12 * 3600, 3600
# Guesses for an older GPU: an image of a published method, and one call of a small DDPM.
SECONDS_AN_IMAGE, SECONDS_A_CALL = 15, 0.015
SLOW_METHODS = ("aca", "advdiff", "advdiffuser")
ON_GPU = {
    *("load_classifier", "train_classifier", "fit_judge", "predict", "train_backbone"),
    *("embed_images", "embed_text", "real_features", "generate", "attack", "score"),
    *("retrain", "inspect", "pilot", "audit_judge"),
}
TRAINING = {"train_classifier", "train_backbone", "retrain"}


@dataclass
class Requests:
    plan: Plan
    # Asked late, because Snakemake chooses its executor after it has read the Snakefile.
    on_cluster: Callable[[], bool]

    @cached_property
    def has_gpu(self) -> bool:
        device = self.plan.study.device
        return device == "cuda" or (
            device == "auto" and (self.on_cluster() or bool(visible_gpus()))
        )

    @cached_property
    def small(self) -> bool:
        """Jobs this small finish sooner side by side than with several threads each."""
        study = self.plan.study
        paths = [spec.path for spec in study.datasets.values()]
        paths += [spec.path or "builtin:" for spec in study.diffusion.values()]
        paths += [spec.model for spec in study.classifiers.values()]
        return all(path.startswith("builtin:") for path in paths)

    def gpu(self, output: Path) -> int:
        return int(self.has_gpu and self.plan.graph.nodes[output].rule in ON_GPU)

    def threads(self, output: Path) -> int:
        rule = self.plan.graph.nodes[output].rule
        if rule not in ON_GPU | {"index_data", "screen"}:
            return 1
        usual = 1 if self.small else GPU_THREADS if self.gpu(output) else MOST_THREADS
        return self.plan.study.threads or usual

    def mem_mb(self, output: Path, attempt: int) -> int:
        rule, _, job = self.plan.graph.nodes[output]
        unclip = isinstance(job, jobs.Shard) and job.row.info.backbone == "unclip"
        large = UNCLIP_MB if unclip or rule in ("embed_text", "pilot") else NETWORK_MB
        return attempt * (
            SMALL_MB if self.small else large if rule in ON_GPU | {"open_backbone"} else LIGHT_MB
        )

    def runtime(self, output: Path, attempt: int) -> int:
        rule, _, job = self.plan.graph.nodes[output]
        seconds = 0.0
        if rule in TRAINING:
            seconds = TRAINING_SECONDS
        elif isinstance(job, jobs.Screen):
            seconds = SCREENING_SECONDS
        elif isinstance(job, jobs.Shard):
            slower = 10 if job.row.method in SLOW_METHODS else 1
            seconds = (job.planned or 1000) * slower * SECONDS_AN_IMAGE
            if job.purifier:
                calls = job.row.settings.purifications() * job.purifier.t
                seconds += calls * (SECONDS_A_CALL + (job.planned or 0) * SECONDS_A_CALL / 20)
        return attempt * (BASE_MINUTES + (0 if self.small else math.ceil(seconds / 60)))

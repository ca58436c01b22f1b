"""What each job asks of the machine or the cluster. None of this changes a result."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import psutil

from riskgen.planning.plan import Plan
from riskgen.runtime.gpus import visible_gpus
from riskgen.steps import jobs
from riskgen.steps.rules import rules_with
from riskgen.study.pilot import most_pilot_images

SMALL_MB, LIGHT_MB, NETWORK_MB, LATENT_MB = 1500, 3000, 8000, 20_000
# An image's rows in a job's tables, and its features.
MB_AN_IMAGE = 0.02
MOST_THREADS, GPU_THREADS = 8, 4
BASE_MINUTES, LIGHT_MINUTES, TRAINING_SECONDS, READING_SECONDS = 30, 10, 12 * 3600, 4 * 3600
# Guesses for an older GPU: an image of a published method, and one call of a small DDPM.
SECONDS_AN_IMAGE, SECONDS_A_CALL = 15, 0.015
SECONDS_A_SCORE, SECONDS_A_ROW = 0.1, 0.02
SMALL_SPEEDUP, UNKNOWN_IMAGES = 50, 10_000
ON_GPU, TRAINING = rules_with("network", "dataset", "training"), rules_with("training")
READS_DATASET = rules_with("dataset") | {"index_data"}


def local_limits() -> dict[str, int]:
    """Snakemake starts as many jobs as there are cores, unless it is told what else is scarce."""
    cards = len(visible_gpus())
    return {"mem_mb": psutil.virtual_memory().total // 10**6} | ({"gpu": cards} if cards else {})


@dataclass
class Requests:
    plan: Plan
    # Asked late, because Snakemake chooses its executor after it has read the Snakefile.
    on_cluster: Callable[[], bool]

    @cached_property
    def has_gpu(self) -> bool:
        if (reserve := self.plan.study.reserve_gpus) is not None:
            return reserve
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
        return int(self.has_gpu and self._runs_a_network(output))

    def _runs_a_network(self, output: Path) -> bool:
        rule, _, job = self.plan.graph.nodes[output]
        return rule in ON_GPU or (isinstance(job, jobs.Index) and job.trunk is not None)

    def threads(self, output: Path) -> int:
        rule = self.plan.graph.nodes[output].rule
        if rule not in ON_GPU | {"index_data"}:
            return 1
        usual = 1 if self.small else GPU_THREADS if self.gpu(output) else MOST_THREADS
        return self.plan.study.threads or usual

    def mem_mb(self, output: Path, attempt: int) -> int:
        rule, _, job = self.plan.graph.nodes[output]
        large = isinstance(job, jobs.Shard) and job.backbone and job.row.info.needs != "pixels"
        base = NETWORK_MB if self._runs_a_network(output) or rule == "open_backbone" else LIGHT_MB
        if self.small:
            base = SMALL_MB
        elif large or rule in ("embed_text", "pilot"):
            base = LATENT_MB
        return attempt * (base + round(self._images(output) * MB_AN_IMAGE))

    def runtime(self, output: Path, attempt: int) -> int:
        """In minutes."""
        rule = self.plan.graph.nodes[output].rule
        seconds = self._seconds(output) / (SMALL_SPEEDUP if self.small else 1)
        base = BASE_MINUTES if rule in ON_GPU else LIGHT_MINUTES
        return attempt * (base + math.ceil(seconds / 60))

    def _seconds(self, output: Path) -> float:
        rule, _, job = self.plan.graph.nodes[output]
        images = self._images(output)
        if rule in TRAINING:
            return TRAINING_SECONDS
        if isinstance(job, jobs.RunPilot):
            return most_pilot_images(job.shard.row) * SECONDS_AN_IMAGE
        if rule in READS_DATASET:
            return READING_SECONDS
        if isinstance(job, jobs.Score):
            return images * (
                SECONDS_A_SCORE + (job.purifier.t if job.purifier else 0) * SECONDS_A_CALL
            )
        if not isinstance(job, jobs.Shard):
            return images * SECONDS_A_ROW
        seconds = images * SECONDS_AN_IMAGE * job.row.info.cost
        if job.purifier:
            calls = job.row.settings.purifications() * job.purifier.t
            seconds += calls * SECONDS_A_CALL * (1 + images / 20)
        return seconds

    def _images(self, output: Path) -> int:
        """How many of the study's images the job makes or has in hand at once."""
        nodes = self.plan.graph.nodes
        job = nodes[output].job
        if isinstance(job, jobs.Shard):
            return job.planned or UNKNOWN_IMAGES
        if isinstance(job, jobs.Score):
            return sum(map(self._images, job.manifests)) or job.count
        if isinstance(job, jobs.Measure):
            return self._images(job.scores)
        if isinstance(job, jobs.Export | jobs.Report | jobs.CollectSamples):
            return max((self._images(each.scores) for each in job.results), default=0)
        return 0

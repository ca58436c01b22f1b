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

SMALL_MB, LIGHT_MB, NETWORK_MB, LATENT_MB = 1500, 3000, 8000, 20_000
# An image's rows in a job's tables, and its features.
MB_AN_IMAGE = 0.02
MOST_THREADS, GPU_THREADS = 8, 4
BASE_MINUTES, LIGHT_MINUTES, TRAINING_SECONDS, READING_SECONDS = 30, 10, 12 * 3600, 4 * 3600
SMALL_SPEEDUP = 50
ON_GPU, TRAINING = rules_with("network", "dataset", "training"), rules_with("training")
READS_DATASET = rules_with("dataset") | {"index_data"}


def local_limits() -> dict[str, int]:
    """Return this machine's memory and GPUs, as limits.

    Snakemake starts as many jobs as there are cores, unless it is told what else is scarce.
    """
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
        """Tell whether the study uses only built-in data and models.

        Jobs this small finish sooner side by side than with several threads each.
        """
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
        base = NETWORK_MB if self._runs_a_network(output) or rule == "open_backbone" else LIGHT_MB
        if self.small:
            base = SMALL_MB
        elif job.holds_a_large_model:
            base = LATENT_MB
        return attempt * (base + round(job.images_in_hand(self.plan.graph) * MB_AN_IMAGE))

    def runtime(self, output: Path, attempt: int) -> int:
        """Return the time limit in minutes."""
        rule = self.plan.graph.nodes[output].rule
        seconds = self._seconds(output) / (SMALL_SPEEDUP if self.small else 1)
        base = BASE_MINUTES if rule in ON_GPU else LIGHT_MINUTES
        return attempt * (base + math.ceil(seconds / 60))

    def _seconds(self, output: Path) -> float:
        rule, _, job = self.plan.graph.nodes[output]
        if rule in TRAINING:
            return TRAINING_SECONDS
        return READING_SECONDS if rule in READS_DATASET else job.seconds_allowed(self.plan.graph)

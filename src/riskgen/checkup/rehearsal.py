"""Runs a study's jobs in this process, as a run would, but into a folder of the caller's."""

import io
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr
from pathlib import Path

import torch
from huggingface_hub import constants as hub

from riskgen.planning.costs import Machine
from riskgen.planning.plan import make_plan
from riskgen.planning.resources import Requests, local_limits
from riskgen.steps import jobs
from riskgen.steps.context import NO_LIMITS, Limits, run_job
from riskgen.steps.models.plan import Assets
from riskgen.study.config import Compute, Study
from riskgen.workflow.downloads import provide


class Rehearsal:
    """A rehearsal runs jobs on trial, and keeps only their downloads."""

    def __init__(self, study: Study, folder: Path, cores: int | None = None) -> None:
        self.study, self.plan = study, make_plan(study, folder)
        self.graph = self.plan.graph
        self.assets = Assets(study, self.graph)
        requests = Requests(self.plan, on_cluster=lambda: False)
        self.machine = Machine(requests, cores or _usable_cores(), local_limits())
        self.seconds: dict[Path, float] = {}

    def run(
        self,
        output: Path,
        job: jobs.Job | None = None,
        into: Path | None = None,
        limits: Limits = NO_LIMITS,
    ) -> Path:
        """Run the job behind `output`, or `job` in its place. Its inputs must be there."""
        job, into = job or self.graph.nodes[output].job, into or output
        if isinstance(job, jobs.Download):
            return provide(self.graph, output)
        with self.working_on(output) as compute:
            started = time.perf_counter()
            run_job(job, into, compute, limits)
            self.seconds[into] = time.perf_counter() - started
        return into

    @contextmanager
    def working_on(self, output: Path) -> Iterator[Compute]:
        """Give the block the threads that this job would have, and cut it off from the hub."""
        before, threads = torch.get_num_threads(), self.machine.threads(output)
        settings = self.study.model_dump(include=set(Compute.model_fields)) | {"threads": threads}
        torch.set_num_threads(threads)
        was_offline, hub.HF_HUB_OFFLINE = hub.HF_HUB_OFFLINE, True
        try:
            # Libraries' bars and warnings, which a run leaves to the job's log.
            with redirect_stderr(io.StringIO()):
                yield Compute(**settings)
        finally:
            hub.HF_HUB_OFFLINE = was_offline
            torch.set_num_threads(before)


def _usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1

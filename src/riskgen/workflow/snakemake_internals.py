"""All that riskgen uses of Snakemake beyond its documented interface.

tests/test_snakemake_internals.py tries each part against the installed Snakemake.
"""

import os
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

# Snakemake's log gives these messages no event, so they are known by how they begin.
NOTHING_TO_DO = "Nothing to be done"
WORTH_SAYING = (NOTHING_TO_DO, "Creating conda environment", "Terminating", "Will exit after")
PREAMBLE = "Assuming unrestricted shared filesystem"
USUAL_RATE_LIMIT = (100, 1)  # jobs, in seconds


class Snakemake:
    """This wraps the `workflow` object of a Snakefile.

    Make it while that Snakefile is being read.
    """

    def __init__(self, workflow: Any) -> None:
        self._workflow = workflow
        self._forced: set[Path] = set()
        self.in_a_module: bool = workflow.modifier.parent_modifier is not None

    @property
    def is_main_process(self) -> bool:
        """Tell whether this is the run's main process.

        A job on a cluster reads the Snakefile again, in a process that is not the main one.
        """
        return self._workflow.is_main_process

    @property
    def typed_words(self) -> list[str]:
        """Return the command line's words.

        Snakemake has not parsed its targets when it reads the Snakefile, so these stand in.
        """
        return sys.argv[1:]

    @property
    def config_files(self) -> list[Path]:
        return [Path(each) for each in self._workflow.overwrite_configfiles]

    @property
    def typed_settings(self) -> dict[str, Any]:
        """Return what `--config` gave."""
        return self._workflow.config_settings.config

    @property
    def is_dry_run(self) -> bool:
        return self._workflow.dryrun

    @property
    def on_cluster(self) -> bool:
        """Tell whether jobs go to a cluster.

        This is known only once the Snakefile has been read. A dry run with `--jobs` counts.
        """
        workflow = self._workflow
        rehearsed = workflow.dryrun and workflow.nodes
        return bool(workflow.non_local_exec or workflow.remote_exec or rehearsed)

    @property
    def deploys_software(self) -> bool:
        """Tell whether jobs run in conda environments or containers, and so with another Python."""
        methods = map(str, self._workflow.deployment_settings.deployment_method)
        return bool({"conda", "apptainer"}.intersection(methods))

    @property
    def keeps_going(self) -> bool:
        return self._workflow.execution_settings.keep_going

    @property
    def is_silent(self) -> bool:
        return "all" in map(str, self._workflow.output_settings.quiet or ())

    @property
    def is_coloured(self) -> bool:
        return not self._workflow.output_settings.nocolor

    @property
    def log_handlers(self) -> list[Any]:
        return self._workflow.logger_manager.get_log_handlers()

    def limit_locally(self, limits: Mapping[str, int]) -> None:
        """Act as `--resources` does, for the limits that the user has not set on one machine."""
        if self.is_main_process and self._workflow.nodes is None:
            for name, most in limits.items():
                if name not in self._workflow.global_resources:
                    self._workflow.register_resource(name, most)

    def has_default_resource(self, name: str) -> bool:
        return name in (self._workflow.resource_settings.default_resources or {})

    def default_resource(self, name: str, rule: str, wildcards: Any) -> Any:
        """Return a value under the profile's `default-resources`, or None."""
        if not self.has_default_resource(name):
            return None
        given = self._workflow.resource_settings.default_resources[name]
        job = {"input": [], "attempt": 1, "threads": 1, "rulename": rule}
        return given.evaluate(wildcards, **job, async_run=self._workflow.async_run).value

    def drop_usual_rate_limit(self) -> None:
        """Remove Snakemake's default limit on the rate of jobs.

        With a limit, each job that ends leaves a timer that wakes the scheduler every second for
        the rest of the run. Snakemake has no option for none, and no run of ours nears its default.
        """
        limit = self._workflow.scheduler.job_rate_limiter
        if limit and (limit.max_jobs, limit.timespan) == USUAL_RATE_LIMIT:
            self._workflow.scheduler.job_rate_limiter = None

    @property
    def came_to_run_jobs(self) -> bool:
        """Tell whether Snakemake has chosen the jobs to run.

        There may be none, and then no hook runs.
        """
        return self._workflow.scheduler is not None and not self.is_dry_run

    @property
    def wanted(self) -> set[Path]:
        """Return the first output of every job that the targets need."""
        return {Path(job.output[0]) for job in self._workflow.dag.jobs if job.output}

    @property
    def pending(self) -> set[Path]:
        """Return the first output of every job that is yet to run."""
        return {Path(job.output[0]) for job in self._workflow.dag.needrun_jobs() if job.output}

    def force(self, output: Path) -> None:
        """Act as `--forcerun` does, but make no target of it. Call this from an input function.

        Snakemake's own triggers would need .snakemake/, which does not travel with results.
        """
        self._forced.add(output)
        self._workflow.dag.forcefiles.add(os.fspath(output))

    @property
    def passed_over(self) -> set[Path]:
        """Return the forced outputs that the targets need, and that neither ran nor are to run."""
        dag = self._workflow.dag
        idle = (job for job in dag.jobs if not (dag.needrun(job) or dag.finished(job)))
        return self._forced & {Path(job.output[0]) for job in idle if job.output}

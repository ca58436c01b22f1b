"""What the Snakefile calls: the plan, and each rule's directives looked up in it."""

import json
import os
import sys
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import Any, NoReturn

from riskgen.errors import UserError, suggest
from riskgen.planning.plan import Plan, make_plan
from riskgen.planning.resources import Requests, local_limits
from riskgen.planning.targets import asked_for
from riskgen.runtime.gpus import is_card
from riskgen.study.load import load_study, read_study_file
from riskgen.workflow.staleness import is_stale, order_of
from riskgen.workflow.typed_verdicts import keep_typed_verdicts

# Names the study as it was when the run began, for the jobs that read the Snakefile again.
SNAPSHOT = "RISKGEN_STUDY_SNAPSHOT"
# A profile's names for what GPU jobs alone ask for, and the SLURM plugin's, which apply to all.
FOR_GPU_JOBS = {
    "gpu_type": "gpu_model",
    "gpu_partition": "slurm_partition",
    "gpu_account": "slurm_account",
    "gpu_qos": "qos",
    "gpu_constraint": "constraint",
    "gpu_gres": "gres",
}


def stop(message: object) -> NoReturn:
    print(f"riskgen: {message}", file=sys.stderr, flush=True)
    # Snakemake would wrap an exception, even SystemExit, in a traceback.
    os._exit(1)


def plan_or_exit(workflow: Any, config: dict[str, Any]) -> Plan:
    """On a cluster this runs again for every job, and then checks nothing."""
    try:
        if not workflow.is_main_process:
            if snapshot := os.environ.get(SNAPSHOT):
                config.clear()
                config.update(json.loads(Path(snapshot).read_bytes()))
            return make_plan(load_study(config))
        _read_as_written(workflow, config)
        keep_typed_verdicts(study := load_study(config))
        plan = make_plan(study)
        # Snakemake has not read its targets yet. One table may need only some of the data.
        plan.graph.check(targets := asked_for(plan.graph, sys.argv[1:]) or plan.targets)
        for output in plan.graph.needed(targets):
            plan.graph.stamp(output)  # so that an unreadable folder is named here
        return plan
    except (UserError, OSError) as error:
        stop(error)


def _read_as_written(workflow: Any, config: dict[str, Any]) -> None:
    """Snakemake has read the study already, and made the number 1.1 of a name like 1.10."""
    from snakemake.utils import update_config

    written: dict[str, Any] = {}
    for file in workflow.overwrite_configfiles:
        update_config(written, read_study_file(Path(file)))
    if "datasets" in written and config is workflow.config:
        update_config(written, workflow.config_settings.config)
        config.update(written)
    typed = [word.removeprefix("study=") for word in sys.argv if word.startswith("study=")]
    if typed and not isinstance(config.get("study"), str):
        config["study"] = typed[-1]


def requests_of(workflow: Any, plan: Plan) -> Requests:
    if workflow.is_main_process and workflow.nodes is None:
        for name, most in local_limits().items():
            if name not in workflow.global_resources:
                workflow.register_resource(name, most)

    def on_cluster() -> bool:
        rehearsed = workflow.dryrun and workflow.nodes
        return bool(workflow.non_local_exec or workflow.remote_exec or rehearsed)

    return Requests(plan, on_cluster)


class Directives:
    """Of one rule. Snakemake calls the functions with each job's wildcards."""

    def __init__(self, workflow: Any, requests: Requests, rule: str) -> None:
        from snakemake.io import directory

        self._graph, self._requests, self._rule = requests.plan.graph, requests, rule
        self._is_stale = cache(partial(is_stale, self._graph))
        self._in_a_module = workflow.modifier.parent_modifier is not None
        pattern = self._graph.pattern(rule)
        self.output = directory(pattern[:-1]) if pattern.endswith("/") else pattern
        name = "{name}" if "{name}" in pattern else rule
        self.log = f"{self._graph.root}/logs/{rule}/{name}.log"
        self.resources: dict[str, Callable[..., object]] = {
            "mem_mb": lambda wildcards, attempt: requests.mem_mb(self._of(wildcards), attempt),
            "runtime": self._runtime,
            "gpu": self._gpu,
        }
        self._workflow, defaults = workflow, workflow.resource_settings.default_resources or {}
        for ours, theirs in FOR_GPU_JOBS.items():
            if ours in defaults:
                self.resources[theirs] = self._if_gpu(ours, theirs)

    def input(self, wildcards: Any) -> list[str]:
        output = self._of(wildcards)
        if self._workflow.execution_settings and not self._in_a_module:
            # As --force-use-threads does. A `run:` block would get a second Snakemake otherwise.
            self._workflow.execution_settings.use_threads = True
        if self._workflow.is_main_process and self._is_stale(output):
            # As --forcerun does, but without making it a target.
            self._workflow.dag.forcefiles.add(str(output))
        return [str(path) for path in self._graph.inputs(output)]

    def job(self, wildcards: Any) -> str:
        return order_of(self._graph, self._of(wildcards))

    def threads(self, wildcards: Any) -> int:
        return self._requests.threads(self._of(wildcards))

    def _of(self, wildcards: Any) -> Path:
        output = self._graph.output(self._rule, wildcards.get("name", ""))
        if output not in self._graph.nodes:
            known = [str(path) for path in self._graph.of_rule(self._rule)]
            stop(f"This study has no {output}. {suggest(str(output), known)}")
        return output

    def _runtime(self, wildcards: Any, attempt: int) -> int:
        wanted = self._requests.runtime(self._of(wildcards), attempt)
        return min(wanted, self._default("max_minutes", wildcards) or wanted)

    def _gpu(self, wildcards: Any) -> int:
        """The plugin would send --gpus beside --gres, and SLURM takes a card in one way only."""
        if self._requests.on_cluster() and is_card(self._default("gpu_gres", wildcards)):
            if self._default("gpu_type", wildcards):
                stop("Give either `gpu_type` or `gpu_gres`. A gres holds its type: gpu:a100:1.")
            return 0
        return self._requests.gpu(self._of(wildcards))

    def _if_gpu(self, name: str, otherwise: str) -> Callable[..., object]:
        return lambda wildcards: self._default(
            name if self._requests.gpu(self._of(wildcards)) else otherwise, wildcards
        )

    def _default(self, name: str, wildcards: Any) -> Any:
        """A value under the profile's `default-resources`."""
        if name not in (defaults := self._workflow.resource_settings.default_resources or {}):
            return None
        job = {"input": [], "attempt": 1, "threads": 1, "rulename": self._rule}
        return defaults[name].evaluate(wildcards, **job, async_run=self._workflow.async_run).value

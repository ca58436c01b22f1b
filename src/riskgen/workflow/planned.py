"""What the Snakefile calls: the plan, and each rule's directives looked up in it."""

import json
import os
import sys
from collections.abc import Callable
from functools import cache, cached_property, partial
from pathlib import Path
from typing import Any, NoReturn

from riskgen.errors import UserError, suggest
from riskgen.planning.plan import Plan, make_plan
from riskgen.planning.resources import Requests, local_limits
from riskgen.planning.targets import asked_for
from riskgen.runtime.files import write_text
from riskgen.runtime.gpus import is_card, is_gpu_job
from riskgen.runtime.seeds import fingerprint
from riskgen.runtime.terminal import say
from riskgen.study.load import load_study, read_study_file
from riskgen.study.urls import hide_tokens
from riskgen.workflow.checkout import CHECKOUT
from riskgen.workflow.snakemake_internals import Snakemake
from riskgen.workflow.staleness import is_stale
from riskgen.workflow.status import Folder
from riskgen.workflow.typed_verdicts import keep_typed_verdicts
from riskgen.workflow.users_files import save_users_files
from riskgen.workflow.warm import starts_cold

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
    say(message)
    # Snakemake would wrap an exception, even SystemExit, in a traceback.
    os._exit(1)


class PlannedStudy:
    """A planned study holds a study's jobs, as one Snakemake process sees them."""

    def __init__(self, snakemake: Snakemake, config: dict[str, Any]) -> None:
        self.snakemake, self._config = snakemake, config
        try:
            self.plan = self._checked_plan() if snakemake.is_main_process else self._plan_again()
        except (UserError, OSError) as error:
            stop(error)
        snakemake.limit_locally(local_limits())
        self.requests = Requests(self.plan, lambda: snakemake.on_cluster)
        self.is_stale = cache(partial(is_stale, self.plan.graph))

    def jobs_of(self, rule: str) -> "Directives":
        return Directives(self, rule)

    @cached_property
    def snapshot(self) -> Path:
        """Write the study to a file for its jobs, so that the user may edit theirs during a run."""
        text = json.dumps(hide_tokens(self._config), default=str)
        file = Folder(self.plan.graph.root).snapshots / f"{fingerprint(text)[:16]}.json"
        if not file.exists() or file.read_text("utf-8") != text:
            write_text(file, text)
        return file

    def _plan_again(self) -> Plan:
        """Plan the study without any checks, since this runs for every job on a cluster."""
        if snapshot := os.environ.get(SNAPSHOT):
            self._config.clear()
            self._config.update(json.loads(Path(snapshot).read_bytes()))
        return make_plan(load_study(self._config))

    def _checked_plan(self) -> Plan:
        self._read_as_written()
        keep_typed_verdicts(study := load_study(self._config))
        graph = (plan := make_plan(study)).graph
        # One table may need only some of the data.
        graph.check(targets := asked_for(graph, self.snakemake.typed_words) or plan.targets)
        for output in graph.needed(targets):
            graph.stamp(output)  # so that an unreadable folder is named here
        return plan

    def _read_as_written(self) -> None:
        """Read the study file again as it was written.

        Snakemake has read the study already, and made the number 1.1 of a name like 1.10.
        """
        from snakemake.utils import update_config

        config, words = self._config, self.snakemake.typed_words
        written: dict[str, Any] = {}
        for file in self.snakemake.config_files:
            update_config(written, read_study_file(file))
        if "datasets" in written:
            update_config(written, self.snakemake.typed_settings)
            config.update(written)
        names = [word.removeprefix("study=") for word in words if word.startswith("study=")]
        if names and not isinstance(config.get("study"), str):
            config["study"] = names[-1]


class Directives:
    """These are the directives of one rule. Snakemake calls them with each job's wildcards."""

    def __init__(self, study: PlannedStudy, rule: str) -> None:
        self._study, self._rule, self._snakemake = study, rule, study.snakemake
        self._graph, self._requests = study.plan.graph, study.requests
        self._declared: set[str] = set()
        self._inputs = cache(self._checked_inputs)
        self.resources: dict[str, Callable[..., object]] = {
            "mem_mb": self._mem_mb,
            "runtime": self._runtime,
        }
        for ours, theirs in FOR_GPU_JOBS.items():
            if self._snakemake.has_default_resource(ours):
                self.resources[theirs] = self._if_gpu(ours, theirs)

    def needs(self, *rules: str) -> Callable[[Any], list[str]]:
        """Return an input function, which gives those of a job's inputs that these rules make.

        A rule's first input also takes any that none names, so that no dependency can be lost.
        """
        is_first = not self._declared
        self._declared.update(rules)

        def is_meant(rule: str) -> bool:
            return rule in rules or (is_first and rule not in self._declared)

        return lambda wildcards: [
            str(path)
            for path in self._inputs(self._of(wildcards))
            if is_meant(self._graph.nodes[path].rule)
        ]

    def _checked_inputs(self, output: Path) -> list[Path]:
        if self._snakemake.is_main_process and self._study.is_stale(output):
            self._snakemake.force(output)
        if self._snakemake.in_a_module and not self._snakemake.is_dry_run:
            # No hook runs there, so this is the last chance before Snakemake empties the folder.
            for note in save_users_files(self._graph, [output]):
                say(note)
        return self._graph.inputs(output)

    def script(self, name: str) -> Callable[[Any, Any], list[str]]:
        """Return the param that starts a script of workflow/scripts on this study.

        As it takes `resources`, Snakemake reruns no job just because the snapshot has a new name.
        """

        def words(wildcards: Any, resources: Any) -> list[str]:
            scripts, python = CHECKOUT / "workflow/scripts", [sys.executable]
            if self._snakemake.deploys_software:
                python = ["python", str(scripts / "in_environment.py")]
            command = [*python, str(scripts / name), str(self._study.snapshot)]
            if is_gpu_job(resources):
                return [*command, "--gpu"]
            return command + ["--cold"] * starts_cold(self._graph.nodes[self._of(wildcards)].job)

        return words

    def threads(self, wildcards: Any) -> int:
        return self._requests.threads(self._of(wildcards))

    def _of(self, wildcards: Any) -> Path:
        output = self._graph.output(self._rule, wildcards.get("name", ""))
        if output not in self._graph.nodes:
            known = [str(path) for path in self._graph.of_rule(self._rule)]
            stop(f"This study has no {output}. {suggest(str(output), known)}")
        return output

    def _mem_mb(self, wildcards: Any, attempt: int) -> int:
        return self._requests.mem_mb(self._of(wildcards), attempt)

    def _runtime(self, wildcards: Any, attempt: int) -> int:
        wanted = self._requests.runtime(self._of(wildcards), attempt)
        return min(wanted, self._default("max_minutes", wildcards) or wanted)

    def one_gpu(self, wildcards: Any) -> int:
        """Return how many GPUs to ask for, which is none where a gres asks for the card.

        The plugin would send --gpus beside --gres, and SLURM takes a card in one way only.
        """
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
        return self._snakemake.default_resource(name, self._rule, wildcards)

import sys
from pathlib import Path

from riskgen.planning.graph import NAME_PATTERN
from riskgen.planning.resources import Requests
from riskgen.runtime.files import remove
from riskgen.workflow import failures_folder, job_params, plan_or_exit, show_failures

# Snakemake merges config files, so the demo is read only when no study is given.
if "datasets" not in config and not workflow.overwrite_configfiles:

    configfile: Path(workflow.current_basedir.get_path_or_uri(secret_free=True)).parents[1] / "config/config.yaml"


PLAN = plan_or_exit(
    config,
    workflow.overwrite_configfiles,
    sys.argv,
    workflow.is_main_process,
)
REQUESTS = Requests(PLAN, lambda: workflow.non_local_exec or workflow.remote_exec)
ENVIRONMENT = "../../envs/riskgen.yaml"


wildcard_constraints:
    name=NAME_PATTERN,


class Planned:
    """A rule's directives, each looked up in the plan by the job's name."""

    def __init__(self, rule):
        pattern = PLAN.graph.pattern(rule)
        self.rule = rule
        self.output = directory(pattern[:-1]) if pattern.endswith("/") else pattern
        name = "{name}" if "{name}" in pattern else rule
        self.log = f"{PLAN.graph.root}/logs/{rule}/{name}.log"
        self.benchmark = f"{PLAN.graph.root}/benchmarks/{rule}/{name}.tsv"
        self.resources = {"mem_mb": self.mem_mb, "runtime": self.runtime, "gpu": self.gpu}

    def _output(self, wildcards):
        return PLAN.graph.output(self.rule, wildcards.get("name", ""))

    def input(self, wildcards):
        return [str(path) for path in PLAN.graph.inputs(self._output(wildcards))]

    def job(self, wildcards):
        return job_params(PLAN, self._output(wildcards))

    def threads(self, wildcards):
        return REQUESTS.threads(self._output(wildcards))

    def mem_mb(self, wildcards, attempt):
        return REQUESTS.mem_mb(self._output(wildcards), attempt)

    def runtime(self, wildcards, attempt):
        return REQUESTS.runtime(self._output(wildcards), attempt)

    def gpu(self, wildcards):
        return REQUESTS.gpu(self._output(wildcards))


def forget_failures():
    remove(failures_folder(PLAN))

from functools import partial
from pathlib import Path

from riskgen.planning.graph import NAME_PATTERN
from riskgen.planning.rules import RULES
from riskgen.workflow.hooks import Run
from riskgen.workflow.launch import launch
from riskgen.workflow.planned import Directives, plan_or_exit, requests_of

# Snakemake merges config files, so the demo is read only when no study is given.
if "datasets" not in config and not workflow.overwrite_configfiles:

    configfile: Path(workflow.current_basedir.get_path_or_uri(secret_free=True)).parents[1] / "config/config.yaml"


PLAN = plan_or_exit(workflow, config)
REQUESTS = requests_of(workflow, PLAN)
Planned = partial(Directives, workflow, REQUESTS)
RUN = Run(workflow, REQUESTS)
ENVIRONMENT = "../../envs/riskgen.yaml"


wildcard_constraints:
    name=NAME_PATTERN,

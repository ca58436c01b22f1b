from pathlib import Path

from riskgen.steps.graph import NAME_PATTERN
from riskgen.steps.rules import RULES
from riskgen.workflow.checkout import CHECKOUT
from riskgen.workflow.hooks import Run
from riskgen.workflow.planned import Directives, PlannedStudy
from riskgen.workflow.snakemake_internals import Snakemake

SNAKEMAKE = Snakemake(workflow)

# Snakemake merges config files, so the demo is read only when no study is given.
if "datasets" not in config and not SNAKEMAKE.config_files:

    configfile: CHECKOUT / "config/config.yaml"


STUDY = PlannedStudy(SNAKEMAKE, config)
RUN = Run(STUDY)
ENVIRONMENT = "../../envs/riskgen.yaml"


wildcard_constraints:
    name=NAME_PATTERN,

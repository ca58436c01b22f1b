# The study file decides which jobs each rule has, and `job` looks them up by their wildcards:
#   job.needs(RULE, ...)  the job's inputs that those rules make, which may be none
#   job.one_gpu           1 if the run has GPUs and this job runs a network, else 0
#   job.resources         memory and time, which grow with each attempt, and a GPU job's partition
#   job.script(FILE)      the start of the command that runs workflow/scripts/FILE on this study

from riskgen.steps.graph import NAME_PATTERN
from riskgen.workflow.checkout import CHECKOUT
from riskgen.workflow.hooks import Run
from riskgen.workflow.planned import PlannedStudy
from riskgen.workflow.snakemake_internals import Snakemake

SNAKEMAKE = Snakemake(workflow)

# Snakemake merges config files, so the demo is read only when no study is given.
if "datasets" not in config and not SNAKEMAKE.config_files:

    configfile: CHECKOUT / "config/config.yaml"


STUDY = PlannedStudy(SNAKEMAKE, config)
RUN = Run(STUDY)
RESULTS, DOWNLOADS = STUDY.plan.graph.root, STUDY.plan.graph.downloads
ENVIRONMENT = "../../envs/riskgen.yaml"
# The priority of rules that lead to the real errors, which should not wait for the rest.
EARLY = 1

# The rules that can give a job one of the study's classifiers, a target, or any classifier at all.
CLASSIFIER = ("load_classifier", "train_classifier")
TARGET = (*CLASSIFIER, "retrain")
ANY_CLASSIFIER = (*TARGET, "fit_judge", "fit_holder")


wildcard_constraints:
    name=NAME_PATTERN,

import os
import sys

# A conda environment holds the libraries. riskgen itself is the copy that planned the job.
sys.path.append(os.environ["RISKGEN_HOME"])

from riskgen.workflow.script import run_rule

run_rule(snakemake)  # noqa: F821 (Snakemake provides it)

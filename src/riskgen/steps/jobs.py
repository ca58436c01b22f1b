"""Gathers the jobs of all steps, so that code which deals with several can name them alike."""

# ruff: noqa: F403
from riskgen.steps.attack.jobs import *
from riskgen.steps.data.jobs import *
from riskgen.steps.generate.jobs import *
from riskgen.steps.job import *
from riskgen.steps.models.jobs import *
from riskgen.steps.real.jobs import *
from riskgen.steps.report.jobs import *
from riskgen.steps.retrain.jobs import *
from riskgen.steps.score.jobs import *

"""Runs one job of the rule `fit_judge`."""

from riskgen.workflow.client import main

main("riskgen.steps.models.classifiers:prepare")

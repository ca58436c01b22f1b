"""Runs one job of the rule `fit_holder`."""

from riskgen.workflow.client import main

main("riskgen.steps.models.classifiers:prepare")

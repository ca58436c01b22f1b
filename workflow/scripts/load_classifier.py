"""Runs one job of the rule `load_classifier`."""

from riskgen.workflow.client import main

main("riskgen.steps.models.classifiers:prepare")

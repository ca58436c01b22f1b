"""Runs one job of the rule `train_classifier`."""

from riskgen.workflow.client import main

main("riskgen.steps.models.classifiers:prepare")

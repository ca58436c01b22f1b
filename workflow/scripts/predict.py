"""Runs one job of the rule `predict`."""

from riskgen.workflow.client import main

main("riskgen.steps.models.predict:predict")

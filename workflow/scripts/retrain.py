"""Runs one job of the rule `retrain`."""

from riskgen.workflow.client import main

main("riskgen.steps.retrain.retrain:retrain")

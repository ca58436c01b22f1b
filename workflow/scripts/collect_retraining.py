"""Runs one job of the rule `collect_retraining`."""

from riskgen.workflow.client import main

main("riskgen.steps.retrain.collect:collect_retraining")

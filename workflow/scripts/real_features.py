"""Runs one job of the rule `real_features`."""

from riskgen.workflow.client import main

main("riskgen.steps.score.features:real_features")

"""Runs one job of the rule `fit_error_predictor`."""

from riskgen.workflow.client import main

main("riskgen.steps.generate.error_predictor:fit_error_predictor")

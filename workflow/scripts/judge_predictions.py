"""Runs one job of the rule `judge_predictions`."""

from riskgen.workflow.client import main

main("riskgen.steps.real.judged:judge_predictions")

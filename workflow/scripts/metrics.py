"""Runs one job of the rule `metrics`."""

from riskgen.workflow.client import main

main("riskgen.steps.score.measure:measure")

"""Runs one job of the rule `export_failures`."""

from riskgen.workflow.client import main

main("riskgen.steps.score.export:export_failures")

"""Runs one job of the rule `summary`."""

from riskgen.workflow.client import main

main("riskgen.steps.report.collect:summarise")

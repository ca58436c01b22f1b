"""Runs one job of the rule `export_labels`."""

from riskgen.workflow.client import main

main("riskgen.steps.real.collect:export_labels")

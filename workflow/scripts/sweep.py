"""Runs one job of the rule `sweep`."""

from riskgen.workflow.client import main

main("riskgen.steps.attack.sweep:sweep")

"""Runs one job of the rule `pilot`."""

from riskgen.workflow.client import main

main("riskgen.steps.generate.pilot:pilot")

"""Runs one job of the rule `screen`."""

from riskgen.workflow.client import main

main("riskgen.steps.generate.screen:screen")

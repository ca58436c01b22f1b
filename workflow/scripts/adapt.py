"""Runs one job of the rule `adapt`."""

from riskgen.workflow.client import main

main("riskgen.steps.models.adapt:adapt")

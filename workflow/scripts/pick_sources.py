"""Runs one job of the rule `pick_sources`."""

from riskgen.workflow.client import main

main("riskgen.steps.attack.sources:pick_sources")

"""Runs one job of the rule `diagnose`."""

from riskgen.workflow.client import main

main("riskgen.steps.real.real_images:diagnose")

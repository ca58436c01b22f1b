"""Runs one job of the rule `collect_real_images`."""

from riskgen.workflow.client import main

main("riskgen.steps.real.collect:collect_real_images")

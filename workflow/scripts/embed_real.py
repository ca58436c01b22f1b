"""Runs one job of the rule `embed_real`."""

from riskgen.workflow.client import main

main("riskgen.steps.real.real_images:embed_real")

"""Runs one job of the rule `embed_images`."""

from riskgen.workflow.client import main

main("riskgen.steps.generate.embed:embed_images")

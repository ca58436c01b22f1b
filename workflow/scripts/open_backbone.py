"""Runs one job of the rule `open_backbone`."""

from riskgen.workflow.client import main

main("riskgen.steps.models.backbones:open_backbone")

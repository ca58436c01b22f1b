"""Runs one job of the rule `train_backbone`."""

from riskgen.workflow.client import main

main("riskgen.steps.models.train_backbone:train")

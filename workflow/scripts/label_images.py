"""Runs one job of the rule `label_images`."""

from riskgen.workflow.client import main

main("riskgen.steps.retrain.labelling:label_images")

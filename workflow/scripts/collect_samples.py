"""Runs one job of the rule `collect_samples`."""

from riskgen.workflow.client import main

main("riskgen.steps.score.collect:collect_samples")

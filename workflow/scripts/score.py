"""Runs one job of the rule `score`."""

from riskgen.workflow.client import main

main("riskgen.steps.score.score:score")

"""Runs one job of the rule `collect_conditions`."""

from riskgen.workflow.client import main

main("riskgen.steps.attack.collect:collect_conditions")

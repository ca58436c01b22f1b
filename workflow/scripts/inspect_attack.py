"""Runs one job of the rule `inspect`."""

from riskgen.workflow.client import main

main("riskgen.steps.attack.inspect:inspect")

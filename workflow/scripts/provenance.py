"""Runs one job of the rule `provenance`."""

from riskgen.workflow.client import main

main("riskgen.steps.report.collect:provenance")

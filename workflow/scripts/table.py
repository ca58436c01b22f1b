"""Runs one job of the rule `table`."""

from riskgen.workflow.client import main

main("riskgen.steps.report.exhibit:tabulate")

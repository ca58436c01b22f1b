"""Runs one job of the rule `figure`."""

from riskgen.workflow.client import main

main("riskgen.steps.report.exhibit:draw")

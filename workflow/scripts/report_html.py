"""Runs one job of the rule `report_html`."""

from riskgen.workflow.client import main

main("riskgen.steps.report.exhibit:report")

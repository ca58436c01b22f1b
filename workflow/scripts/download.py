"""Runs one job of the rule `download`."""

from riskgen.workflow.client import main

main("riskgen.steps.data.download:download")

"""Runs one job of the rule `index_data`."""

from riskgen.workflow.client import main

main("riskgen.steps.data.index:index")

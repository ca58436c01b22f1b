"""Runs one job of the rule `find_slices`."""

from riskgen.workflow.client import main

main("riskgen.steps.real.slices:find_slices")

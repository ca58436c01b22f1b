"""Runs one job of the rule `audit_judge`."""

from riskgen.workflow.client import main

main("riskgen.steps.real.audit:audit_judge")

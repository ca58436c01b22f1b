"""Runs one job of the rule `attack`."""

from riskgen.workflow.client import main

main("riskgen.steps.generate.shards:run_shard")

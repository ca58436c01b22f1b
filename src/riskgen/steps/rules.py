"""Collects the rules from the jobs that they run."""

from riskgen.steps.jobs import Job
from riskgen.steps.rule import Effort

RULES = {name: rule for job in Job.__subclasses__() for name, rule in job.rules.items()}
PUBLISHING = tuple(name for name, rule in RULES.items() if rule.published)


def rules_with(*efforts: Effort) -> set[str]:
    return {name for name, rule in RULES.items() if rule.effort in efforts}

"""retraining.csv has a row for each run and each split that measures it."""

from riskgen.data.spreadsheet import without_formulas
from riskgen.steps import jobs
from riskgen.steps.context import Context
from riskgen.steps.report.records import retraining_records


def collect_retraining(job: jobs.CollectRetraining, context: Context) -> None:
    without_formulas(retraining_records(job.runs)).to_csv(context.draft, index=False)

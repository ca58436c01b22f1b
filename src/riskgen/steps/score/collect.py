"""samples.csv has a row for each made image and each classifier that scored it."""

import pandas as pd

from riskgen.data.spreadsheet import without_formulas
from riskgen.data.verdicts import Shown, verdicts_in
from riskgen.steps import jobs
from riskgen.steps.context import Context
from riskgen.steps.report.records import sample_records

SAMPLE_COLUMNS = [
    *("experiment", "method", "target", "sample_id", "file", "source_id", "label", "classifier"),
    *("prediction", "judge", "psnr", "linf", "seconds", "ssim", "recipe", "label_name"),
    *("prediction_name", "source_file", "screening", "zero_gradients", "sha256"),
    *("verdict", "verified", "copy_of", "lasting", "shared", "source_prediction"),
    *("condition", "severity"),
]


def collect_samples(job: jobs.CollectSamples, context: Context) -> None:
    root = f"{context.output.parent}/"
    shown: dict[str, str] = {}
    with context.draft.open("w", encoding="utf-8", newline="") as stream:
        pd.DataFrame(columns=SAMPLE_COLUMNS).to_csv(stream, index=False)
        for result in job.results:
            rows = sample_records(result, job.classifiers).reindex(columns=SAMPLE_COLUMNS)
            for column in ("file", "source_file"):
                rows[column] = rows[column].str.removeprefix(root)
            without_formulas(rows).to_csv(stream, index=False, header=False)
            shown |= verdicts_in(rows)
    Shown.record(context.output.parent, context.output, context.draft, shown)

"""conditions.csv gives the error rate by condition, severity and class."""

import pandas as pd

from riskgen.data.spreadsheet import without_formulas
from riskgen.evaluation.intervals import rate_interval
from riskgen.evaluation.survival import ALL_CLASSES, SURVIVES, fates_of
from riskgen.models.cards import ClassifierCard
from riskgen.steps import jobs
from riskgen.steps.context import Context

CONDITION_COLUMNS = [
    *("experiment", "method", "target", "condition", "severity", "class", "images", "errors"),
    *("error", "low", "high", "label_survives", "label_fate"),
]


def collect_conditions(job: jobs.CollectConditions, context: Context) -> None:
    """Write conditions.csv, in which an empty class stands for all of them."""
    parts = []
    for each in job.sweeps:
        rows = pd.read_parquet(each.folder / "answers.parquet")
        clean = rows.drop_duplicates(["condition", "source_id"])
        rows = pd.concat([clean.assign(severity=0, prediction=clean["source_prediction"]), rows])
        rows["wrong"] = rows["prediction"] != rows["label"]
        cells = pd.concat([rows.assign(label=ALL_CLASSES), rows]).groupby(
            ["condition", "label", "severity"]
        )
        table = cells["wrong"].agg(images="size", errors="sum", error="mean").reset_index()
        table[["low", "high"]] = [rate_interval(own["wrong"], own["unit"]) for _, own in cells]
        names = ClassifierCard.read(job.classifiers[each.target]).class_names
        table["class"] = table["label"].map(dict(enumerate(names)))
        if len(survival := pd.read_parquet(each.folder / "survival.parquet")):
            table["label_fate"] = fates = fates_of(table[table["severity"] > 0], survival)
            table["label_survives"] = fates == SURVIVES
        parts.append(table.assign(**each.model_dump()).reindex(columns=CONDITION_COLUMNS))
    without_formulas(pd.concat(parts)).to_csv(context.draft, index=False, float_format="%.4g")

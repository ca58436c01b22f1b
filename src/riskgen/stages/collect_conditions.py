"""conditions.csv gives the error rate by condition, severity and class."""

import numpy as np
import pandas as pd

from riskgen.data.spreadsheet import without_formulas
from riskgen.evaluation.intervals import rate_interval
from riskgen.models.cards import ClassifierCard
from riskgen.stages.context import Context
from riskgen.study import jobs

CONDITION_COLUMNS = [
    *("experiment", "method", "target", "condition", "severity", "class", "images", "errors"),
    *("error", "low", "high", "label_survives"),
]


def collect_conditions(job: jobs.CollectConditions, context: Context) -> None:
    """An empty class stands for all of them."""
    parts = []
    for each in job.sweeps:
        rows = pd.read_parquet(each.folder / "answers.parquet")
        names = np.array(ClassifierCard.read(job.classifiers[each.target]).class_names)
        clean = rows.drop_duplicates(["condition", "source_id"])
        rows = pd.concat([clean.assign(severity=0, prediction=clean["source_prediction"]), rows])
        rows = rows.assign(
            wrong=rows["prediction"] != rows["label"], **{"class": names[rows["label"]]}
        )
        cells = pd.concat([rows.assign(**{"class": ""}), rows]).groupby(
            ["condition", "class", "severity"]
        )
        table = cells["wrong"].agg(images="size", errors="sum", error="mean").reset_index()
        table[["low", "high"]] = [rate_interval(own["wrong"], own["source_id"]) for _, own in cells]
        survival = pd.read_parquet(each.folder / "survival.parquet")
        if len(survival):
            table = table.merge(survival.rename(columns={"survives": "label_survives"}), "left")
        parts.append(table.assign(**each.model_dump()).reindex(columns=CONDITION_COLUMNS))
    without_formulas(pd.concat(parts)).to_csv(context.draft, index=False, float_format="%.4g")

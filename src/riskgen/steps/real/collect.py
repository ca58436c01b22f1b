"""The tables about real images: real_images.csv and the corrected labels."""

import numpy as np
import pandas as pd

from riskgen.data.dataset import NO_LABEL, REJECTED, Dataset
from riskgen.data.spreadsheet import without_formulas
from riskgen.models.cards import ClassifierCard
from riskgen.steps import jobs
from riskgen.steps.context import Context

REAL_COLUMNS = [
    *("file", "split", "classifier", "label_name", "prediction_name", "suggested_name"),
    *("suspicion", "suspect", "error_chance", "confidence", "given_label_name", "reviewed"),
    *("id", "sha256", "stranger", "pseudo_labelled"),
]


def collect_real_images(job: jobs.CollectRealImages, context: Context) -> None:
    """Write real_images.csv.

    The likeliest wrong labels come first, then the unlabelled images likeliest to be errors.
    """
    parts = []
    for name, (card, images) in job.classifiers.items():
        rows, names = (
            pd.read_parquet(images),
            np.array([*ClassifierCard.read(card).class_names, ""]),
        )
        for column in ("label", "given_label", "prediction", "suggested"):
            rows[f"{column}_name"] = names[rows[column]]
        rows = rows.sort_values(["suspicion", "error_chance"], ascending=False, kind="stable")
        rows["pseudo_labelled"] = rows["soft_label"].notna()
        parts.append(rows.assign(classifier=name, file=_files(rows))[REAL_COLUMNS])
    without_formulas(pd.concat(parts)).to_csv(context.draft, index=False, float_format="%.8g")


def export_labels(job: jobs.ExportLabels, context: Context) -> None:
    """Write every image that has a label and was not rejected to a table that a study can read."""
    data = Dataset.load(job.data)
    reviewed = data.unlabelled[data.unlabelled["label"] != NO_LABEL]
    rows = pd.concat([data.table, reviewed]).sort_values("id")
    rows = rows[rows["split"] != REJECTED]
    split = rows["split"].str.removeprefix("spare ")
    table = pd.DataFrame(
        {
            "file": _files(rows),
            "label": [data.card.classes[label].key for label in rows["label"]],
            "split": split.replace({"unlabelled": "train", "unseen": "test"}),
        }
    )
    for column, heading in [("group", "group_id"), ("domain", "domain")]:
        if rows[column].ne("").any():
            table[heading] = rows[column]
    without_formulas(table).to_csv(context.draft, index=False)


def _files(rows: pd.DataFrame) -> "pd.Series[str]":
    """Return each image's file, or its id if it came packed in an archive and has no file."""
    return rows["file"].where(rows["length"] < 0, rows["id"])

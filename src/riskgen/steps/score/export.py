"""An experiment's verified failures as class folders that other tools load as they are."""

import re
import shutil

import pandas as pd

from riskgen.data.dataset import Dataset
from riskgen.data.spreadsheet import without_formulas
from riskgen.data.verdicts import Shown, verdicts_in
from riskgen.runtime.seeds import fingerprint
from riskgen.steps import jobs
from riskgen.steps.context import Context
from riskgen.steps.report.records import target_records

COLUMNS = [
    *("file_name", "label", "label_name", "prediction", "prediction_name", "method", "target"),
    *("sample_id", "source_id", "copy_of", "verdict", "sha256", "lasting", "shared"),
]
# Hugging Face's loader takes a folder with one of these words in its name for a split.
SPLIT_WORD = re.compile(
    r"(?<![^-._ 0-9])(train(ing)?|val(id(ation)?)?|dev|test(ing)?|eval(uation)?)(?![^-._ 0-9])"
)


def export_failures(job: jobs.Export, context: Context) -> None:
    folders = folder_names([category.key for category in Dataset.read_card(job.data).classes])
    records = pd.concat(target_records(each, job.classifiers[each.target]) for each in job.results)
    rows = records[records["verified"].fillna(False)].copy()
    rows["file_name"] = [
        f"{folders[label]}/{fingerprint(*identity)[:16]}.png"
        for label, *identity in rows[["label", "method", "target", "sample_id"]].to_numpy()
    ]
    context.draft.mkdir()
    for file, name in zip(rows["file"], rows["file_name"], strict=True):
        (context.draft / name).parent.mkdir(exist_ok=True)
        shutil.copyfile(file, context.draft / name)
    without_formulas(rows[COLUMNS]).to_csv(table := context.draft / "metadata.csv", index=False)
    Shown.record(context.output.parents[1], context.output / table.name, table, verdicts_in(rows))


def folder_names(keys: list[str]) -> list[str]:
    """Return each class's name, changed only where a file system or a loader would misread it."""
    names: dict[str, str] = {}
    for label, key in enumerate(keys):
        name = re.sub(r'[\x00-\x1f/\\:*?"<>|\[\]]', "_", key).lstrip("._ =+-@")[:60].rstrip(". ")
        name = SPLIT_WORD.sub(r"(\g<0>)", name)
        while not name or name.casefold() in names:
            name = f"{name} {label}".strip()
        names[name.casefold()] = name
    return list(names.values())

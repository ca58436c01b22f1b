"""Scored records with the study's own names on them."""

from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from riskgen.data.dataset import Dataset, DatasetCard
from riskgen.evaluation.measures import Statistic
from riskgen.models.cards import ClassifierCard
from riskgen.steps import jobs
from riskgen.study.experiments import DEFENDED

RETRAINING_COLUMNS = ["experiment", "target", "augmentation", "seed", "split", "accuracy"]
RELATED = "related"


def sample_records(result: jobs.Result, classifiers: dict[str, Path]) -> pd.DataFrame:
    """Return a row for each image and each of these classifiers that belongs to the result."""
    records = pd.read_parquet(result.measures / "records.parquet")
    parts = []
    for name in dict.fromkeys([result.target, *result.transfer]):
        if name in classifiers:
            names = np.array(ClassifierCard.read(classifiers[name]).class_names)
            rows = records[records["classifier"].isin([name, name + DEFENDED])]
            parts.append(
                rows.assign(
                    label_name=names[rows["label"]], prediction_name=names[rows["prediction"]]
                )
            )
    return pd.concat(parts).assign(
        experiment=result.experiment,
        method=result.method,
        target=result.target,
        recipe=result.row.recipe or "",
    )


def target_records(result: jobs.Result, classifier: Path) -> pd.DataFrame:
    records = sample_records(result, {result.target: classifier})
    return records[records["classifier"] == result.target].sort_values("position", kind="stable")


def read_accuracy(folder: Path) -> pd.DataFrame:
    return pd.read_csv(
        folder / "accuracy.csv", dtype={"split": "str", "weights": "str"}, keep_default_na=False
    )


def marked(predictions: pd.DataFrame, data: Dataset) -> pd.DataFrame:
    """Add each image's `unit`, and whether it is `right`, in an order that all weights share.

    A test image that is related to the user's training images gets the split RELATED.
    """
    rows = predictions.merge(data.table[["id", "unit", "related"]].drop_duplicates("id"), on="id")
    return rows.assign(
        split=rows["split"].mask(rows["related"], RELATED),
        right=rows["prediction"] == rows["label"],
    ).sort_values("id", ignore_index=True)


def class_names(data: DatasetCard) -> dict[int, str]:
    """Name the study's classes by label. Two that share a name go by their keys."""
    uses = Counter(data.classes[label].name for label in data.labels)
    own = {label: data.classes[label] for label in data.labels}
    return {label: k.name if uses[k.name] == 1 else k.key for label, k in own.items()}


def held_out_answers(predictions: Path, data: Path) -> pd.DataFrame:
    return marked(pd.read_parquet(predictions), Dataset.load(data))


def read_answers(run: jobs.Run, split: str) -> pd.DataFrame:
    """Read the `marked` answers of a run's weights on one split."""
    answers = pd.read_parquet(run.folder / "answers.parquet")
    return answers[answers["split"] == split].reset_index(drop=True)


def retraining_records(runs: list[jobs.Run]) -> pd.DataFrame:
    columns = [*RETRAINING_COLUMNS, "images", "added", "weights"]
    parts = [read_accuracy(run.folder).assign(**run.model_dump()) for run in runs]
    for rows, run in zip(parts, runs, strict=True):
        within = f"{run.folder.parent.name}/{run.folder.name}/"
        rows["weights"] = (within + rows["weights"]).where(rows["weights"] != "", "")
    return pd.concat(parts)[columns] if parts else pd.DataFrame(columns=columns)


def read_measures(path: Path) -> pd.DataFrame:
    """Read the measures from a set's metrics or a judge's audit."""
    file = path / "measures.parquet" if path.is_dir() else path
    return pd.read_parquet(file).set_index(["classifier", "measure"])


def find_statistic(measures: pd.DataFrame, classifier: str, measure: str) -> Statistic:
    for key in ((classifier, measure), ("", measure)):
        if key in measures.index:
            found = measures.loc[[key]].iloc[0].dropna().to_dict()
            counts = {name: int(found[name]) for name in ("hits", "total") if name in found}
            values: dict[str, Any] = {str(name): each for name, each in (found | counts).items()}
            return Statistic(*key, **values)
    return Statistic(classifier, measure, note="not measured")

"""summary.json: what real test images say of each classifier. The report opens with it."""

from pathlib import Path

import pandas as pd
from pydantic import BaseModel

from riskgen.data.dataset import Dataset
from riskgen.evaluation.claims import commonest_confusion, weak_labels
from riskgen.models.cards import ClassifierCard
from riskgen.reporting.recommendation import Retrained, recommendation
from riskgen.study import jobs


class Assessment(BaseModel):
    accuracy: float | None
    images: int
    weakest: list[str]
    confusion: tuple[str, str] | None  # the label, and the answer
    recommended: str | None = None
    best_retrained: Retrained | None = None


class Summary(BaseModel):
    classifiers: dict[str, Assessment]


def summary_of(job: jobs.Summarise) -> Summary:
    found = {name: _assessed(*files) for name, files in job.classifiers.items()}
    for name, assessment in found.items():
        if runs := [run for run in job.runs if run.target == name]:
            card, data = ClassifierCard.read(job.classifiers[name][0]), Dataset.load(job.data[name])
            assessment.best_retrained, assessment.recommended = recommendation(runs, card, data)
    return Summary(classifiers=found)


def _assessed(card: Path, predictions: Path) -> Assessment:
    names = ClassifierCard.read(card).class_names
    rows = pd.read_parquet(predictions).query("split == 'test'")
    wrong = rows["prediction"] != rows["label"]
    pair = commonest_confusion(rows["label"], rows["prediction"])
    return Assessment(
        accuracy=(~wrong).mean() if len(rows) else None,
        images=len(rows),
        weakest=[names[label] for label in weak_labels(rows["label"], wrong)],
        confusion=pair and (names[pair[0]], names[pair[1]]),
    )

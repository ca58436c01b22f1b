"""summary.json: what real test images say of each classifier. The report opens with it."""

from pathlib import Path

import pandas as pd
from pydantic import BaseModel

from riskgen.evaluation.claims import commonest_confusion, paired_differences, weak_labels
from riskgen.models.cards import ClassifierCard
from riskgen.reporting.records import retraining_records, right_answers
from riskgen.study import jobs


class Retrained(BaseModel):
    """The run that did best on the validation images, and its gain on the test images."""

    augmentation: str
    gain: float
    low: float
    high: float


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
            assessment.best_retrained, assessment.recommended = _recommendation(runs)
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


def _recommendation(runs: list[jobs.Run]) -> tuple[Retrained | None, str | None]:
    """One run is chosen without the test images, and only that one is put to the test."""
    untouched = right_answers(next(run for run in runs if run.augmentation == "untouched"), "test")
    if not len(untouched):
        return None, None
    trained = [run for run in runs if run.augmentation != "untouched"]
    best = max(trained, key=lambda run: right_answers(run, "val").sum())
    ((gain, low, high),) = paired_differences(
        [(right_answers(best, "test")[None], untouched[None])]
    )
    weights = retraining_records([best])["weights"].iloc[0]
    return Retrained(
        augmentation=best.augmentation, gain=gain, low=low, high=high
    ), weights if low > 0 else None

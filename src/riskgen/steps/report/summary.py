"""summary.json: what real test images say of each classifier. The report opens with it."""

import pandas as pd
from pydantic import BaseModel

from riskgen.data.dataset import Dataset, DatasetCard
from riskgen.evaluation.claims import commonest_confusion, weak_labels
from riskgen.evaluation.intervals import rate_interval
from riskgen.models.cards import ClassifierCard
from riskgen.steps import jobs
from riskgen.steps.report.recommendation import Retrained, recommendation
from riskgen.steps.report.records import RELATED, held_out_answers


class Related(BaseModel):
    """This counts the test images that are related to the user's training images.

    Such images flatter the model.
    """

    images: int
    accuracy: float  # on all test images, these among them


class Assessment(BaseModel):
    """An assessment holds what test images say of one classifier.

    Every figure is from the test images that are unrelated to the user's training images.
    """

    accuracy: float | None = None
    low: float | None = None
    high: float | None = None
    balanced_accuracy: float | None = None
    images: int = 0
    units: int = 0
    with_related: Related | None = None
    untested: list[str] = []
    weakest: list[str] = []
    confusion: tuple[str, str] | None = None  # the label, and the answer
    recommended: str | None = None
    best_retrained: Retrained | None = None


class Summary(BaseModel):
    classifiers: dict[str, Assessment]


def summary_of(job: jobs.Summarise) -> Summary:
    found = {}
    for name, (folder, predictions) in job.classifiers.items():
        card, data = ClassifierCard.read(folder), Dataset.read_card(job.data[name])
        own = found[name] = _assessed(held_out_answers(predictions, job.data[name]), card, data)
        if runs := [run for run in job.runs if run.target == name]:
            own.best_retrained, own.recommended = recommendation(runs, card, data)
    return Summary(classifiers=found)


def _assessed(answers: pd.DataFrame, card: ClassifierCard, data: DatasetCard) -> Assessment:
    rows, names = answers[answers["split"] == "test"], card.class_names
    tested = set(rows["label"])
    found = Assessment(untested=[names[label] for label in data.labels if label not in tested])
    if related := (answers["split"] == RELATED).sum():
        right = answers["right"][answers["split"].isin(["test", RELATED])]
        found.with_related = Related(images=related, accuracy=right.mean())
    if len(rows):
        found.accuracy = rows["right"].mean()
        found.low, found.high = rate_interval(rows["right"], rows["unit"])
        found.balanced_accuracy = rows.groupby("label")["right"].mean().mean()
        found.images, found.units = len(rows), rows["unit"].nunique()
        found.weakest = [names[label] for label in weak_labels(rows)]
        found.confusion = (pair := commonest_confusion(rows)) and (names[pair[0]], names[pair[1]])
    return found

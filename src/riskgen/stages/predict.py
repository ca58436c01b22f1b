"""Predictions on real images, and the checks that must pass before any costly job starts."""

import pandas as pd
import torch

from riskgen.data.dataset import Dataset
from riskgen.data.loader import Images
from riskgen.errors import UserError
from riskgen.evaluation.readings import Evidence, Reading
from riskgen.evaluation.sanity import (
    Suspect,
    about_class_order,
    about_normalisation,
    check_accuracy,
)
from riskgen.methods.gradients import gradient, wrong_log_odds
from riskgen.models.cards import ClassifierCard
from riskgen.models.classifier import Classifier, over_images, predicted
from riskgen.reporting.records import NOTES
from riskgen.runtime.devices import Hardware
from riskgen.runtime.tensors import to_tensor
from riskgen.stages.context import Context
from riskgen.study import jobs
from riskgen.study.image_limits import JUDGE_TEST_IMAGES


def predict(job: jobs.Predict, context: Context) -> None:
    data, card = Dataset.load(job.data), ClassifierCard.read(job.classifier)
    held_out = data.table["split"].isin(["val", "test", "unseen"]) | data.table["fitting"]
    rows = data.rows("test", limit=JUDGE_TEST_IMAGES) if job.is_judge else data.table[held_out]
    if not card.fitted:
        pd.DataFrame(columns=["id", "label", "split", "prediction"]).to_parquet(context.draft)
        return
    if rows.empty:
        raise UserError(f"No images are left to test '{card.name}' on. Each class needs three.")
    hardware = context.hardware
    classifier = Classifier.load(job.classifier, hardware)
    with classifier.remembering(card):
        records = classify(classifier, rows, hardware)
    tested = rows["split"].isin(["val", "test"])
    reading = Reading(classifier.network, card.conventions)
    evidence = Evidence(rows[tested], hardware)
    evidence.remember(reading, records.loc[evidence.rows.index, "prediction"].to_numpy())
    suspect = Suspect(card, reading, evidence, data.card, job.guessed_normalisation)
    records.attrs[NOTES] = _check_reading(job, records[tested], suspect)
    if job.needs_gradients:
        _check_gradients(classifier, card.name, rows[:4], hardware)
    records.to_parquet(context.draft)


def _check_reading(job: jobs.Predict, records: pd.DataFrame, suspect: Suspect) -> list[str]:
    """Stops if the model seems to be misread. With `min_accuracy`, that is returned as a note."""
    if job.min_accuracy == 0:
        return []
    doubt = None
    # A weak judge is shown as such in the report; it does not stop the study.
    if not job.is_judge:
        check_accuracy(records, suspect, job.min_accuracy)
        doubt = about_class_order(records, suspect)
    if not (doubt := doubt or about_normalisation(suspect)):
        return []
    if job.min_accuracy is None:
        raise UserError(f"{doubt} If this is a false alarm, set `min_accuracy`.")
    return [f"{doubt} This does not stop the study, because `min_accuracy` is set."]


def classify(classifier: Classifier, rows: pd.DataFrame, hardware: Hardware) -> pd.DataFrame:
    """Each image's id, label and prediction. An unseen domain's name stands for its split."""
    images, size = Images(rows, classifier.view), classifier.working_size
    return rows[["id", "label"]].assign(
        split=rows["split"].mask(rows["split"] == "unseen", rows["domain"]),
        prediction=over_images(lambda x: predicted(classifier(x)), images, size, hardware),
    )


def _check_gradients(
    classifier: Classifier, name: str, rows: pd.DataFrame, hardware: Hardware
) -> None:
    images = to_tensor(Images(rows, classifier.view)[range(len(rows))], hardware.device)
    labels = torch.tensor(rows["label"].to_numpy(), device=hardware.device)
    slope = gradient(lambda x: wrong_log_odds(classifier(x), labels), images)
    classifier.had_undefined_gradients()  # raises if they were beyond mending
    if not slope.isfinite().all() or not slope.any():
        raise UserError(
            f"Classifier '{name}' has a zero or undefined gradient in its input, so guidance would "
            "do nothing. Look for rounding or a saturated softmax in its forward."
        )

"""Predicts on real images, and makes the checks that must pass before any costly job starts."""

import pandas as pd
import torch

from riskgen.data.dataset import Dataset
from riskgen.data.loader import Images
from riskgen.errors import UserError
from riskgen.evaluation.sanity import check_accuracy, check_class_order
from riskgen.methods.gradients import gradient, wrong_log_odds
from riskgen.models.cards import ClassifierCard
from riskgen.models.classifier import Classifier, over_images, predicted
from riskgen.runtime.devices import Hardware
from riskgen.runtime.tensors import to_tensor
from riskgen.steps import jobs
from riskgen.steps.context import Context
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
    tested = records[rows["split"].isin(["val", "test"])]
    # A weak judge is shown as such in the report; it does not stop the study.
    if not job.is_judge:
        if job.check_class_order and not card.trained_here:
            check_class_order(tested, card)
        # Chance on unseen patients is a finding, where the study trained the model itself.
        if job.min_accuracy is not None or not (card.trained_here and data.card.grouping):
            check_accuracy(tested, card, job.min_accuracy)
    if job.needs_gradients:
        _check_gradients(classifier, card.name, rows[:4], hardware)
    records.to_parquet(context.draft)


def classify(classifier: Classifier, rows: pd.DataFrame, hardware: Hardware) -> pd.DataFrame:
    """Return each image's id, label and prediction. An unseen domain's name is its split."""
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

"""One arm of retraining: train a target again with images added, and test it."""

import hashlib
from pathlib import Path

import numpy as np
import pandas as pd
import torch

from riskgen.data.dataset import Dataset
from riskgen.errors import UserError
from riskgen.models.cards import ClassifierCard
from riskgen.models.checkpoints import save_weights
from riskgen.models.classifier import Classifier
from riskgen.models.networks import build_untrained, trainable
from riskgen.models.saving import WEIGHTS_FILE, save_as_loaded
from riskgen.runtime.files import file_hash
from riskgen.runtime.seeds import fingerprint
from riskgen.steps import jobs
from riskgen.steps.attack.sources import size_before_enlarging
from riskgen.steps.context import Context
from riskgen.steps.models.classifiers import own_recipe, train_or_reuse
from riskgen.steps.models.opening import open_classifier
from riskgen.steps.models.predict import classify
from riskgen.steps.report.records import marked
from riskgen.steps.retrain.arms import Arm, DrawnConditions
from riskgen.steps.retrain.training_data import training_data
from riskgen.steps.retrain.under_conditions import answers_under
from riskgen.study.training import Training
from riskgen.training.balance import Balance


def retrain(job: jobs.Retrain, context: Context) -> None:
    data, original = Dataset.load(job.base.data), ClassifierCard.read(job.classifier)
    if not original.can_be_trained:
        raise UserError(f"'{original.name}' is frozen, so it cannot be trained. Remove `retrain`.")
    context.draft.mkdir()
    hardware = context.hardware
    if job.arm is None:
        _record(pd.read_parquet(job.checked), data, context.draft, added=0, weights="")
        if job.tested_under:
            _test_under(job.tested_under, Classifier.load(job.classifier, hardware), data, context)
        return
    added = job.arm.added_images(data)
    classifier = _trained(job, job.arm, original, data, added, context)
    if job.becomes:
        save_weights(trainable(classifier.network), weights := context.draft / WEIGHTS_FILE)
        original.name, original.network.weights = job.becomes, context.output / WEIGHTS_FILE
        original.sha256 = fingerprint(original.sha256, file_hash(weights))
        original.trained_here = True
        original.write(context.draft)
        return

    # First, since a file in half precision rounds the weights that are then tested.
    saved = save_as_loaded(classifier.network, original.network, context.draft)
    # A split at a time, as `riskgen test` takes them: a close answer can turn with its batch.
    splits = (data.rows(split) for split in ("val", "test", "unseen"))
    records = pd.concat(classify(classifier, rows, hardware) for rows in splits if len(rows))
    _record(records, data, context.draft, len(added), saved)
    if job.tested_under:
        _test_under(job.tested_under, classifier, data, context)
    added.filter(["id" if "id" in added else "file", "label"]).to_csv(
        context.draft / "added.csv", index=False
    )


def _trained(
    job: jobs.Retrain,
    arm: Arm,
    original: ClassifierCard,
    data: Dataset,
    added: pd.DataFrame,
    context: Context,
) -> Classifier:
    classifier, start, recipe = _starting_point(job, original, data, context)
    recipe = arm.recipe(recipe.changed_by(job.recipe))
    rows, soft_labels = training_data(job, data, recipe)
    taught = np.array(added["soft_label"].tolist()) if "soft_label" in added else None
    for labels in (each for each in (soft_labels, taught) if each is not None):
        start = fingerprint(start, hashlib.sha256(labels.round(2).tobytes()).hexdigest())
    alter = file_size = None
    if augmentation := arm.augmentation():
        alter, start = augmentation.change, fingerprint(start, *augmentation.identity)
        if augmentation.before_enlarging:
            file_size = size_before_enlarging(data.card, classifier.view)
            start = fingerprint(start, file_size) if file_size else start
    # A model that the study trained has the balance that its own recipe gives again.
    balance = None
    if job.start == "finetune" or not original.trained_here:
        target, labelled = Classifier.load(job.classifier, context.hardware), data.rows("train")
        balance = Balance(target, labelled, data.rows("val"), context.hardware)
        start = fingerprint(start, "balanced")
    train_or_reuse(
        classifier,
        start,
        data,
        rows,
        recipe,
        job.seed,
        context,
        job.version,
        added=added,
        soft_labels=soft_labels,
        balance=balance,
        alter=alter,
        file_size=file_size,
    )
    return classifier


def _test_under(
    swept: DrawnConditions, classifier: Classifier, data: Dataset, context: Context
) -> None:
    answers = answers_under(classifier, data, swept.severities(), context.hardware)
    answers.to_parquet(context.draft / "conditions.parquet")


def _record(answers: pd.DataFrame, data: Dataset, folder: Path, added: int, weights: str) -> None:
    """Save each image's outcome, for pairing, and the accuracy on each split that measures."""
    answers = marked(answers[answers["split"] != "train"], data)
    answers.to_parquet(folder / "answers.parquet")
    tested = answers[answers["split"] != "val"].groupby("split")["right"]
    results = tested.agg(accuracy="mean", images="size").assign(added=added, weights=weights)
    results.to_csv(folder / "accuracy.csv")


def _starting_point(
    job: jobs.Retrain, original: ClassifierCard, data: Dataset, context: Context
) -> tuple[Classifier, str, Training]:
    """Return the network to train, a hash of its start, and the recipe that suits that start."""
    start = job.start or ("afresh" if original.trained_here else "finetune")
    if start == "finetune":
        classifier = Classifier.load(job.classifier, context.hardware)
        return classifier, original.sha256, Training(recipe="refine")
    if original.trained_here:
        classifier, card = open_classifier(job.base, data, job.seed, context)
        return classifier, card.sha256, own_recipe(job.base, card.network) or Training()
    torch.manual_seed(job.seed)
    classifier = Classifier(build_untrained(original.network), original.conventions)
    return classifier.on(context.hardware), fingerprint(start, original.sha256), Training()

"""One arm of retraining: train a target again with images added, and test it."""

from pathlib import Path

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
from riskgen.stages.classifiers import own_recipe, train_or_reuse, training_rows
from riskgen.stages.context import Context
from riskgen.stages.opening import open_classifier
from riskgen.stages.predict import classify
from riskgen.study import jobs
from riskgen.study.training import Training


def retrain(job: jobs.Retrain, context: Context) -> None:
    data, original = Dataset.load(job.base.data), ClassifierCard.read(job.classifier)
    context.draft.mkdir()
    if job.untouched:
        _record(pd.read_parquet(job.checked), context.draft, added=0, weights="")
        return
    classifier, start, recipe = _starting_point(job, original, data, context)
    if "recipe" in job.recipe:
        recipe = Training(**job.recipe)
    else:
        # A recipe's own `steps` would win over the given `epochs`.
        unset = {"steps": None} if "epochs" in job.recipe else {}
        recipe = recipe.model_copy(update=unset | job.recipe)
    recipe = recipe.model_copy(update={"mixup": job.mixup or recipe.mixup})
    added = pd.concat(map(_generated, job.added)) if job.added else _real(data, job.real)
    rows = training_rows(job.base, data, recipe)
    train_or_reuse(classifier, start, data, rows, recipe, job.seed, context, added=added)
    if job.becomes:
        save_weights(trainable(classifier.network), weights := context.draft / WEIGHTS_FILE)
        original.name, original.network.weights = job.becomes, context.output / WEIGHTS_FILE
        original.sha256 = fingerprint(original.sha256, file_hash(weights))
        original.trained_here = True
        original.write(context.draft)
        return

    records = classify(classifier, data.rows("val", "test", "unseen"), context.hardware)
    saved = save_as_loaded(classifier.network.cpu(), original.network, context.draft)
    _record(records, context.draft, len(added), saved)
    added.filter(["file", "label"] if job.added else ["id", "label"]).to_csv(
        context.draft / "added.csv", index=False
    )


def _record(answers: pd.DataFrame, folder: Path, added: int, weights: str) -> None:
    """Each image's outcome, for pairing, and the accuracy on each split that measures."""
    answers = answers[answers["split"] != "train"]
    answers = answers.assign(right=answers["prediction"] == answers["label"])
    answers[["id", "split", "right"]].to_parquet(folder / "answers.parquet")
    tested = answers[answers["split"] != "val"].groupby("split")["right"]
    results = tested.agg(accuracy="mean", images="size").assign(added=added, weights=weights)
    results.to_csv(folder / "accuracy.csv")


def _starting_point(
    job: jobs.Retrain, original: ClassifierCard, data: Dataset, context: Context
) -> tuple[Classifier, str, Training]:
    """The network to train, a hash of how it starts, and the recipe that suits that start."""
    start = job.start or ("afresh" if original.trained_here else "finetune")
    if start == "finetune":
        classifier = Classifier.load(job.classifier, context.hardware)
        return classifier, original.sha256, Training(recipe="finetune")
    if original.trained_here:
        classifier, card = open_classifier(job.base, data, job.seed, context)
        return classifier, card.sha256, own_recipe(job.base, card.network) or Training()
    torch.manual_seed(job.seed)
    classifier = Classifier(build_untrained(original.network), original.conventions)
    return classifier.on(context.hardware), fingerprint(start, original.sha256), Training()


def _generated(additions: jobs.Additions) -> pd.DataFrame:
    """As many as the arm with the fewest has, so that all arms that have any add equally many."""
    offered = [_candidates(*offer, additions.keep) for offer in additions.offers]
    count = min((len(rows) for rows in offered if len(rows)), default=0)
    return offered[additions.arm][:count][: additions.most]


def _candidates(measures: Path, target: str, keep: str) -> pd.DataFrame:
    """Lasting failures, other errors, then the rest. Within each, categories take turns."""
    rows = pd.read_parquet(measures / "records.parquet")
    rows = rows[rows["classifier"] == target]
    if keep == "lasting":
        rows = rows[rows["lasting"].fillna(False)]
    if keep != "all":
        rows = rows[rows["kept"].fillna(False) & (rows["copy_of"] == "")]
    rows = rows.assign(right=rows["prediction"] == rows["label"], fleeting=~rows["stays_wrong"])
    return rows.sort_values(["right", "fleeting", "position", "label"])[["file", "label", "sha256"]]


def _real(data: Dataset, count: int) -> pd.DataFrame:
    rows = data.rows("spare train", limit=count)
    if len(rows) < count:
        raise UserError(
            f"`retrain.real` asks for {count} more real images, and the dataset's `limit.train` "
            f"leaves {len(rows)} unused."
        )
    return rows

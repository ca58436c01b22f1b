"""Loading and training classifiers and judges."""

import logging
from typing import Any

import pandas as pd
import torch

from riskgen.data.dataset import Dataset
from riskgen.errors import UserError
from riskgen.models.cards import Network
from riskgen.models.checkpoints import read_weights, save_weights
from riskgen.models.classifier import Classifier
from riskgen.models.networks import head_name, loads_itself, trainable
from riskgen.models.saving import WEIGHTS_FILE
from riskgen.runtime.files import atomic, content_hash
from riskgen.runtime.seeds import fingerprint
from riskgen.steps import jobs
from riskgen.steps.context import Context
from riskgen.steps.models.opening import open_classifier
from riskgen.study.image_limits import PROBE_IMAGES
from riskgen.study.training import Training
from riskgen.training.classifiers import train_classifier

log = logging.getLogger(__name__)

# Not the job's version, which also rises when only the card changes.
TRAINING_VERSION = 1
PROBE_IMAGES_A_CLASS = 20


def prepare(job: jobs.Prepare, context: Context) -> None:
    data = Dataset.load(job.data)
    classifier, card = open_classifier(job, data, job.seed, context)
    recipe = own_recipe(job, card.network)
    context.draft.mkdir()
    if recipe:
        rows = training_rows(job, data, recipe)
        card.fitted = card.trained_here = not rows.empty
        if card.fitted:
            no_class = len(data.card.classes) if job.rejects else None
            with classifier.remembering(card):
                train_or_reuse(
                    classifier,
                    card.sha256,
                    data,
                    rows,
                    recipe,
                    job.seed,
                    context,
                    TRAINING_VERSION,
                    no_class=no_class,
                )
        elif job.is_judge:
            log.warning("Too few images to fit the %s.", job.role)
        else:
            raise UserError(f"Classifier '{job.name}' has no images to be trained on.")
        if job.namer:
            from riskgen.steps.models.naming import naming_for

            if rows.empty:
                _silence(classifier)
            card.naming = naming_for(job, card, data, rows, context)
            card.fitted |= card.naming is not None
        save_weights(trainable(classifier.network), context.draft / WEIGHTS_FILE)
        card.network.weights = context.output / WEIGHTS_FILE
        card.sha256 = fingerprint(card.sha256, content_hash(context.draft / WEIGHTS_FILE))
    card.write(context.draft)


@torch.no_grad()
def _silence(judge: Classifier) -> None:
    """Reset an unfitted last layer, so that it favours no class and never answers "no class"."""
    head: Any = judge.network.get_submodule(head_name(judge.network) or "")
    head.weight.zero_()
    if head.bias is not None:
        head.bias.zero_()[-1] = -1


def train_or_reuse(
    classifier: Classifier,
    start: str,
    data: Dataset,
    rows: pd.DataFrame,
    recipe: Training,
    seed: int,
    context: Context,
    version: int,
    *,
    added: pd.DataFrame | None = None,
    **options: Any,
) -> None:
    """Train the classifier, or load the weights kept from the same training.

    `start` is a hash of the untrained classifier, and of any `options` that it is trained with.
    """
    validation = data.rows("val") if recipe.patience else None
    seen = [
        each.filter(["digest" if "digest" in each else "sha256", "label", "domain"])
        .to_numpy()
        .tolist()
        for each in (rows, added, validation)
        if each is not None
    ]
    key = fingerprint(version, start, seen, recipe.identity, seed)[:16]
    kept = context.kept(f"{key}.safetensors")
    if kept.exists():
        trainable(classifier.network).load_state_dict(read_weights(kept))
        return
    train_classifier(
        classifier,
        rows,
        recipe,
        seed,
        context.hardware,
        added=added,
        validation=validation,
        checkpoint=context.scratch(key) / "epoch.pt",
        **options,
    )
    with atomic(kept) as draft:
        save_weights(trainable(classifier.network), draft)


def training_rows(job: jobs.Prepare, data: Dataset, recipe: Training) -> pd.DataFrame:
    limit = recipe.images
    if job.spec.traits.frozen_trunk and not limit:
        limit = max(PROBE_IMAGES, PROBE_IMAGES_A_CLASS * len(data.card.labels))
    if job.role == "holder":
        return data.pool()[:limit]
    return data.rows(*(("train", "val") if job.is_judge else ("train",)), limit=limit)


def own_recipe(job: jobs.Prepare, network: Network) -> Training | None:
    """Return a classifier's training recipe, or None for a model that comes with its weights."""
    spec = job.spec
    if not spec.may_train or (spec.traits.runs_source and not spec.train and loads_itself(network)):
        return None
    return spec.train or job.usual_recipe

"""Loading, training and retraining classifiers and judges."""

import logging
import shutil

import pandas as pd
from torch import nn

from riskgen.data.dataset import Dataset
from riskgen.errors import UserError, some
from riskgen.models.cards import ClassifierCard, Network
from riskgen.models.checkpoints import read_weights, save_weights
from riskgen.models.classifier import Classifier
from riskgen.models.networks import Probe, build
from riskgen.runtime.files import atomic, content_hash
from riskgen.runtime.seeds import fingerprint
from riskgen.stages.context import Context
from riskgen.stages.opening import open_classifier
from riskgen.stages.predict import classify
from riskgen.study import jobs
from riskgen.study.training import Training
from riskgen.training.classifiers import train_classifier

log = logging.getLogger(__name__)

WEIGHTS_FILE = "model.safetensors"
PROBE_IMAGES, PROBE_IMAGES_A_CLASS = 2000, 20


def prepare(job: jobs.Prepare, context: Context) -> None:
    data = Dataset.load(job.data)
    classifier, card = open_classifier(job, data, job.seed, context)
    recipe = _own_recipe(job, card.network)
    context.draft.mkdir()
    if recipe:
        if job.most_steps:
            recipe = recipe.model_copy(update={"steps": job.most_steps})
        rows = _training_rows(job, data, recipe)
        card.fitted = card.trained_here = not rows.empty
        if card.fitted:
            _train(classifier, card, data, rows, recipe, job.seed, context)
        elif job.is_judge:
            log.warning("Too few images to fit a judge: verified failures are not measured.")
            save_weights(_trainable(classifier), context.draft / WEIGHTS_FILE)
        else:
            raise UserError(f"Classifier '{job.name}' has no images to be trained on.")
        card.network.weights = context.output / WEIGHTS_FILE
        card.sha256 = fingerprint(card.sha256, content_hash(context.draft / WEIGHTS_FILE))
    card.write(context.draft)


def retrain(job: jobs.Retrain, context: Context) -> None:
    data = Dataset.load(job.base.data)
    classifier, card = open_classifier(job.base, data, job.seed, context)
    recipe = job.recipe or _own_recipe(job.base, card.network) or Training(recipe="finetune")
    recipe = recipe.model_copy(update={"mixup": job.mixup or recipe.mixup})
    added = None
    if job.added:
        added = pd.read_parquet(job.added / "records.parquet").drop_duplicates("sample_id")
        if job.keep == "judged":
            added = added[added["judge"] == added["label"]]
        added = added[["file", "label", "sha256"]]
    context.draft.mkdir()
    rows = _training_rows(job.base, data, recipe)
    _train(classifier, card, data, rows, recipe, job.seed, context, added)
    records = classify(classifier, data.rows("test", "unseen"), context.hardware)
    correct = (records["prediction"] == records["label"]).groupby(records["split"])
    results = correct.agg(accuracy="mean", images="size")
    results["added"] = 0 if added is None else len(added)
    results.to_csv(context.draft / "accuracy.csv")


def _train(
    classifier: Classifier,
    card: ClassifierCard,
    data: Dataset,
    rows: pd.DataFrame,
    recipe: Training,
    seed: int,
    context: Context,
    added: pd.DataFrame | None = None,
) -> None:
    validation = data.rows("val") if recipe.patience else None
    seen = [
        each.filter(["digest", "sha256", "label", "domain"]).to_numpy().tolist()
        for each in (rows, added, validation)
        if each is not None
    ]
    key = fingerprint(jobs.Prepare.version, card.sha256, seen, recipe.model_dump(), seed)[:16]
    # Training on a GPU does not repeat to the bit. Were it redone for an unrelated edit to the
    # study, the new weights would make every image stale.
    kept = context.output.with_name(".trained") / f"{key}.safetensors"
    if kept.exists():
        _trainable(classifier).load_state_dict(read_weights(kept))
    else:
        train_classifier(
            classifier,
            rows,
            recipe,
            seed,
            context.hardware,
            added=added,
            validation=validation,
            checkpoint=context.scratch(key) / "epoch.pt",
        )
        with atomic(kept) as draft:
            save_weights(_trainable(classifier), draft)
    shutil.copyfile(kept, context.draft / WEIGHTS_FILE)


def _trainable(classifier: Classifier) -> nn.Module:
    network = classifier.network
    return network.head if isinstance(network, Probe) else network


def _training_rows(job: jobs.Prepare, data: Dataset, recipe: Training) -> pd.DataFrame:
    limit = recipe.images
    if job.spec.form == "probe" and not limit:
        limit = max(PROBE_IMAGES, PROBE_IMAGES_A_CLASS * len(data.card.labels))
    return data.rows(*(("train", "val") if job.is_judge else ("train",)), limit=limit)


def _own_recipe(job: jobs.Prepare, network: Network) -> Training | None:
    """None for a model that comes with its weights."""
    spec = job.spec
    if not spec.may_train or (spec.form == "python" and not spec.train and _loads_itself(network)):
        return None
    return spec.train or Training(recipe=spec.default_recipe)


def _loads_itself(network: Network) -> bool:
    """Whether a user's function sets the weights, rather than leaving them to chance."""
    first, second = (dict(build(network)[0].named_parameters()) for _ in range(2))
    random = [name for name, each in first.items() if not each.equal(second[name])]
    learnt = [
        k for k, each in first.items() if k not in random and each.ndim > 1 and each.std() > 0
    ]
    if random and learnt:
        raise UserError(
            f"{network.model} sets some of its weights and leaves others random ({some(random)}). "
            "Give `weights` for all of them, or `train: finetune`."
        )
    return not random

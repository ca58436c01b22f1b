"""Scores a set of images as read back from disk. Every figure in every table starts here."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from riskgen.data.dataset import Dataset
from riskgen.data.loader import Images
from riskgen.evaluation.quality import distortion
from riskgen.evaluation.retakes import stays_wrong
from riskgen.models.cards import ClassifierCard
from riskgen.models.classifier import Classifier, over_images, predicted
from riskgen.runtime.devices import Hardware, in_batches
from riskgen.runtime.noise import Noise
from riskgen.runtime.seeds import derive_seed
from riskgen.runtime.tensors import to_tensor
from riskgen.steps import jobs
from riskgen.steps.context import Context
from riskgen.steps.generate.shard_models import if_fitted, load_purifier
from riskgen.steps.generate.shards import verified_manifest
from riskgen.steps.score.features import features, has_features
from riskgen.steps.score.heat_maps import save_heat_maps
from riskgen.study.experiments import DEFENDED

NULLABLE = {"judge": "Int64", "source_prediction": "Int64", "stays_wrong": "boolean"}


@torch.no_grad()
def score(job: jobs.Score, context: Context) -> None:
    """Score a set's images, or with no manifests, an attack's sources."""
    hardware, table = context.hardware, _verified_manifest(job)
    classifiers = {name: Classifier.load(path, hardware) for name, path in job.classifiers.items()}
    context.draft.mkdir()
    table["judge"], found = _judged(job, table, hardware)
    if second := if_fitted(job.second_judge, hardware):
        table["judge"] = _with_second_opinion(table, second, hardware)
    if job.extractor and has_features(job.extractor):
        if found is None:
            found = features(job.extractor, table, hardware, are_real=not job.manifests)
        np.save(context.draft / "features.npy", found)
    records = [
        table.assign(classifier=name, weighed=_weighed(job, name, answers["prediction"]), **answers)
        for name, answers in _classified(job, classifiers, table, hardware).items()
    ]
    scored = pd.concat(records)
    scored = scored.assign(**dict.fromkeys(NULLABLE.keys() - scored.columns)).astype(NULLABLE)
    if _is_altered(job, table):
        targets = {
            name: classifiers[name] for name in ([job.attacked] if job.attacked else classifiers)
        }
        save_heat_maps(targets, scored, hardware, context.draft)
    scored.to_parquet(context.draft / "records.parquet", index=False)


def _is_altered(job: jobs.Score, table: pd.DataFrame) -> bool:
    return bool(job.manifests and table["source_file"].ne("").all())


def _weighed(job: jobs.Score, name: str, answers: np.ndarray) -> np.ndarray:
    """Tell whether the judge could have given each answer, and so chose the label over it."""
    if not job.judge:
        return np.ones(len(answers), bool)
    classifier = ClassifierCard.read(
        job.classifiers[name if name in job.classifiers else name.removesuffix(DEFENDED)]
    )
    classes = len(Dataset.read_card(job.data).classes)
    return np.array(ClassifierCard.read(job.judge).can_weigh(classifier, classes))[answers]


def _judged(
    job: jobs.Score, table: pd.DataFrame, hardware: Hardware
) -> tuple[np.ndarray | None, np.ndarray | None]:
    """Return the judge's answers, and from the same pass its features, if those are wanted."""
    if not (judge := if_fitted(job.judge, hardware)):
        return None, None
    images = Images(table)
    with_features = (
        job.extractor and job.extractor.folder == job.judge and has_features(job.extractor)
    )

    def work(rows: Sequence[int]) -> dict[str, Tensor]:
        batch = to_tensor(images[rows], hardware.device)
        if not with_features:
            return {"answers": predicted(judge(batch))}
        logits, found = judge.logits_and_features(batch)
        return {"answers": predicted(logits), "features": found}

    size = hardware.batch_size(max(images[[0]].shape[1:3], judge.working_size))
    results = _joined(list(in_batches(range(len(table)), size, work)))
    return results["answers"], results.get("features")


def _with_second_opinion(table: pd.DataFrame, second: Classifier, hardware: Hardware) -> pd.Series:
    """Return the judges' answers: the first one's, or where that is the label, the second one's."""
    answers = table["judge"].copy()
    if len(kept := table[answers == table["label"]]):
        images = Images(kept)
        size = max(images[[0]].shape[1:3], second.working_size)
        answers[kept.index] = over_images(lambda x: predicted(second(x)), images, size, hardware)
    return answers


def _classified(
    job: jobs.Score, classifiers: dict[str, Classifier], table: pd.DataFrame, hardware: Hardware
) -> dict[str, dict[str, np.ndarray]]:
    """Return each classifier's answers, and each image's distortion."""
    images, purifier = Images(table), load_purifier(job.purifier, hardware)
    altered = _is_altered(job, table)
    sources = Images(pd.DataFrame({"file": table["source_file"]})) if altered else None
    labels = torch.tensor(table["label"].to_numpy(), device=hardware.device)

    def work(rows: Sequence[int]) -> dict[str, dict[str, Tensor]]:
        batch = to_tensor(images[rows], hardware.device)
        # Under a name of its own, so that no stream of a method can give the same numbers.
        ids = table["sample_id"].iloc[list(rows)].tolist()
        noise = Noise.of(derive_seed(job.seed, "scoring"), ids, hardware.device)
        before = to_tensor(sources[rows], hardware.device) if sources else None
        facts = {} if before is None else distortion(batch, before)
        cleaned = purifier and purifier(batch, noise)
        found = {}
        for name, classifier in classifiers.items():
            found[name] = facts | {"prediction": (answers := predicted(classifier(batch)))}
            # An attack's sources have a job of their own, but its heat maps need the target's now.
            if before is not None and job.attacked in (None, name):
                found[name]["source_prediction"] = predicted(classifier(before))
            if job.manifests:
                own = labels[list(rows)]
                found[name]["stays_wrong"] = _lasts(classifier, batch, own, answers, noise)
            if cleaned is not None:
                found[name + DEFENDED] = facts | {"prediction": predicted(classifier(cleaned))}
        return found

    sizes = [images[[0]].shape[1:3], *(each.working_size for each in classifiers.values())]
    parts = list(in_batches(range(len(table)), hardware.batch_size(max(sizes)), work))
    return {name: _joined([part[name] for part in parts]) for name in parts[0]}


def _lasts(
    classifier: Classifier, images: Tensor, labels: Tensor, answers: Tensor, noise: Noise
) -> Tensor:
    lasts = answers != labels
    if len(wrong := lasts.nonzero()[:, 0]):
        lasts[wrong] = stays_wrong(classifier, images[wrong], labels[wrong], noise.select(wrong))
    return lasts


def _verified_manifest(job: jobs.Score) -> pd.DataFrame:
    tables = map(verified_manifest, job.manifests or [Path(str(job.sources))])
    # A shard is empty when the dataset has fewer images than were asked for.
    parts = [table[table["position"] < job.count] for table in tables if len(table)]
    return pd.concat(parts, ignore_index=True)


def _joined(parts: Sequence[dict[str, Tensor]]) -> dict[str, np.ndarray]:
    columns = defaultdict(list)
    for part in parts:
        for name, values in part.items():
            columns[name].append(values.cpu().numpy())
    return {name: np.concatenate(values) for name, values in columns.items()}

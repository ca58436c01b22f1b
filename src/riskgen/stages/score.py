"""Scores a set of images as read back from disk. Every figure in every table starts here."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from riskgen.data.dataset import Dataset, Images
from riskgen.errors import UserError
from riskgen.evaluation.quality import distortion
from riskgen.models.cards import ClassifierCard
from riskgen.models.classifier import Classifier, over_images, predicted
from riskgen.runtime.devices import Hardware, in_batches
from riskgen.runtime.files import file_hash, remove
from riskgen.runtime.noise import Noise
from riskgen.runtime.tensors import to_tensor
from riskgen.stages.context import Context
from riskgen.stages.shards import load_purifier
from riskgen.stages.sources import MANIFEST
from riskgen.study import jobs
from riskgen.study.config import DEFENDED


@torch.no_grad()
def score(job: jobs.Score, context: Context) -> None:
    """With no manifests, scores an attack's sources."""
    hardware, table = context.hardware, _verified_manifest(job)
    classifiers = {name: Classifier.load(path, hardware) for name, path in job.classifiers.items()}
    judges = job.judge and ClassifierCard.read(job.judge).fitted
    own_features = job.extractor and job.extractor.folder == job.judge
    if own_features and job.judge and not ClassifierCard.read(job.judge).has_features:
        own_features = job.extractor = None
    judge = Classifier.load(job.judge, hardware) if job.judge and (judges or own_features) else None
    purifier = load_purifier(job.purifier, hardware)
    images = Images(table)
    sources = (
        Images(pd.DataFrame({"file": table["source_file"]}))
        if job.sources and job.manifests
        else None
    )

    def work(rows: Sequence[int]) -> tuple[dict[str, Tensor], dict[str, Tensor]]:
        batch = to_tensor(images[rows], hardware.device)
        answers = {name: predicted(each(batch)) for name, each in classifiers.items()}
        if purifier:
            # Noise that no attack has seen.
            ids = table["sample_id"].iloc[list(rows)].tolist()
            cleaned = purifier(batch, Noise.of(job.seed, ids, hardware.device).stream("scoring"))
            answers |= {k + DEFENDED: predicted(each(cleaned)) for k, each in classifiers.items()}
        facts = distortion(batch, to_tensor(sources[rows], hardware.device)) if sources else {}
        if judge and own_features:
            logits, facts["features"] = judge.logits_and_features(batch)
            facts["judge"] = predicted(logits)
        elif judge:
            facts["judge"] = predicted(judge(batch))
        return answers, facts

    sizes = [images[[0]].shape[1:3], *(each.view.size for each in classifiers.values())]
    parts = list(in_batches(range(len(table)), hardware.batch_size(max(sizes)), work))
    answers, facts = (_joined(each) for each in zip(*parts, strict=True))
    context.draft.mkdir()
    if job.extractor:
        found = facts.pop("features") if own_features else features(job.extractor, table, hardware)
        np.save(context.draft / "features.npy", found)
    table = table.assign(**facts).assign(judge=facts["judge"] if judges else None)
    records = [table.assign(classifier=name, prediction=each) for name, each in answers.items()]
    pd.concat(records).astype({"judge": "Int64"}).to_parquet(
        context.draft / "records.parquet", index=False
    )


def real_features(job: jobs.RealFeatures, context: Context) -> None:
    rows = Dataset.load(job.data).validation()
    np.save(context.draft, features(job.extractor, rows, context.hardware))


def features(extractor: jobs.Extractor, rows: pd.DataFrame, hardware: Hardware) -> np.ndarray:
    if extractor.inception:
        from riskgen.evaluation.inception import SIZE, Inception

        inception = Inception(extractor.folder, hardware.device)
        return over_images(inception, Images(rows, inception.view), SIZE, hardware)
    model = Classifier.load(extractor.folder, hardware)
    images = Images(rows, model.view)
    return over_images(lambda x: model.logits_and_features(x)[1], images, model.view.size, hardware)


def _verified_manifest(job: jobs.Score) -> pd.DataFrame:
    parts = []
    for owner in job.manifests or [Path(str(job.sources))]:
        table = pd.read_parquet(owner / MANIFEST if owner.is_dir() else owner)
        for file, expected in zip(map(Path, table["file"]), table["sha256"], strict=True):
            if not file.exists() or file_hash(file) != expected:
                remove(owner)  # so that the workflow runs the job that made it
                raise UserError(f"{file} changed after it was made. Run again to restore it.")
        # A shard is empty when the dataset has fewer images than were asked for.
        parts += [table[table["position"] < job.count]] if len(table) else []
    return pd.concat(parts, ignore_index=True)


def _joined(parts: Sequence[dict[str, Tensor]]) -> dict[str, np.ndarray]:
    columns = defaultdict(list)
    for part in parts:
        for name, values in part.items():
            columns[name].append(values.cpu().numpy())
    return {name: np.concatenate(values) for name, values in columns.items()}

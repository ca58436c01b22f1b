"""Chooses what each generated sample starts from: an embedding, a real image or its prompt."""

import time
from pathlib import Path

import numpy as np
import pandas as pd
import torch

from riskgen.data.dataset import Dataset
from riskgen.errors import UserError
from riskgen.models.cards import BackboneCard, ClassifierCard
from riskgen.runtime.seeds import fingerprint
from riskgen.runtime.tensors import to_pixels
from riskgen.sources.interface import chooser_of, sample_ids
from riskgen.steps import jobs
from riskgen.steps.attack.sources import saved_sources
from riskgen.steps.context import Context
from riskgen.steps.generate.error_predictor import with_predictor
from riskgen.steps.generate.material import source_of
from riskgen.steps.generate.needs import images_by_need


@torch.no_grad()
def screen(job: jobs.Screen, context: Context) -> None:
    data, started = Dataset.load(job.data), time.perf_counter()
    material, fitting_seconds = with_predictor(job, data, context)
    choose, pool = chooser_of(source_of(job), material), data.pool()
    identity = screening_identity(job, data)
    parts, embeds = [], []
    for label, count in _counts(job, data).items():
        ids = sample_ids(label, count)
        try:
            starts = choose(label, ids)
        except UserError as error:
            raise UserError(f"Class '{data.card.classes[label].key}': {error}") from None
        part = pd.DataFrame({"sample_id": ids, "screening": starts.screening})
        part = part.assign(position=range(count), label=label)
        if starts.origins is None:
            embeds.append(starts.inputs(material.pool).numpy())
            part = part.assign(source_id="", source_file="", input=identity)
        else:
            pictures = (to_pixels(material.pool.read([at]))[0] for at in starts.origins)
            saved = saved_sources(pictures, Path(job.store))
            part["source_id"] = pool["id"].to_numpy()[starts.origins]
            part = part.assign(source_file=saved["file"], input=saved["sha256"])
        parts.append(part)
    table = pd.concat(parts, ignore_index=True)
    table["screening_seconds"] = (fitting_seconds + time.perf_counter() - started) / len(table)
    context.draft.mkdir()
    table.to_parquet(context.draft / "starts.parquet")
    if embeds:
        np.save(context.draft / "embeds.npy", np.concatenate(embeds))


def _counts(job: jobs.Screen, data: Dataset) -> dict[int, int]:
    labels = data.card.labels
    if not job.spending:
        return dict.fromkeys(labels, job.per_category)
    total = job.spending.total or job.per_category * len(labels)
    return images_by_need(total, data, pd.read_parquet(job.spending.predictions))


def screening_identity(job: jobs.Screen, data: Dataset) -> str:
    """Return a hash of what the embeddings come from.

    Their own last bits vary with device and batch size.
    """
    if source_of(job) == "prompt":
        return ""
    choosing = job.choosing
    return fingerprint(
        job.version,
        data.validation(choosing.validation_fraction)[["digest", "label"]].to_numpy().tolist(),
        BackboneCard.read(job.backbone).sha256,
        job.classifier and ClassifierCard.read(job.classifier).sha256,
        {"predictor_kind": choosing.predictor, "max_draws": choosing.max_draws, "seed": job.seed},
    )

"""Chooses what each generated sample starts from: an embedding, a real image or its prompt."""

import time
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from riskgen.data.dataset import Dataset
from riskgen.data.loader import Images
from riskgen.data.view import View
from riskgen.errors import UserError
from riskgen.models.cards import BackboneCard, ClassifierCard
from riskgen.models.classifier import Classifier
from riskgen.runtime.seeds import fingerprint
from riskgen.runtime.tensors import to_pixels, to_tensor
from riskgen.sources.interface import Material, Photos, chooser_of, sample_ids
from riskgen.steps import jobs
from riskgen.steps.attack.sources import saved_sources
from riskgen.steps.context import Context
from riskgen.study.sources import first_possible


@torch.no_grad()
def screen(job: jobs.Screen, context: Context) -> None:
    data, started = Dataset.load(job.data), time.perf_counter()
    material = material_of(job, data, context)
    choose, pool = chooser_of(source_of(job), material), data.pool()
    identity = screening_identity(job, data)
    parts, embeds = [], []
    for label in data.card.labels:
        ids = sample_ids(label, job.per_category)
        try:
            starts = choose(label, ids)
        except UserError as error:
            raise UserError(f"Class '{data.card.classes[label].key}': {error}") from None
        part = pd.DataFrame({"sample_id": ids, "screening": starts.screening})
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
    table["screening_seconds"] = (time.perf_counter() - started) / len(table)
    context.draft.mkdir()
    table.to_parquet(context.draft / "starts.parquet")
    if embeds:
        np.save(context.draft / "embeds.npy", np.concatenate(embeds))


def source_of(job: jobs.Screen) -> str:
    return first_possible(job.sources, BackboneCard.read(job.backbone).offers)


def screening_identity(job: jobs.Screen, data: Dataset) -> str:
    """Of what the embeddings come from. Their own last bits vary with device and batch size."""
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


def material_of(job: jobs.Screen, data: Dataset, context: Context) -> Material:
    rows, backbone = (
        data.validation(job.choosing.validation_fraction),
        BackboneCard.read(job.backbone),
    )
    side = job.choosing.size or backbone.side_for(data.card.short_side)
    view = View(size=(side, side), short_side=side, interpolation="bicubic")

    def photos(of: pd.DataFrame) -> Photos:
        images = Images(of, view)
        labels = torch.tensor(of["label"].to_numpy(np.int64))
        return Photos(labels, lambda at: to_tensor(images[at], torch.device("cpu")))

    def embeds() -> Tensor:
        chosen = data.validation()["id"].isin(rows["id"]).to_numpy()
        return torch.from_numpy(np.load(str(job.embeddings))[chosen])

    classifier, wrong = None, None
    if job.classifier and job.predictions:
        answers = pd.read_parquet(job.predictions).set_index("id")["prediction"]
        wrong = torch.tensor(rows["id"].map(answers).to_numpy() != rows["label"].to_numpy())
        classifier = Classifier.load(job.classifier, context.hardware)
    return Material(
        job.choosing,
        job.seed,
        context.hardware,
        photos(data.pool()),
        photos(rows),
        embeds,
        classifier,
        wrong,
    )

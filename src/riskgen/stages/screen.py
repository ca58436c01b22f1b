"""RiskyDiff's error predictor, and the image embedding that each sample is generated from."""

import logging
import time
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from safetensors.torch import load_file
from torch import Tensor, nn

from riskgen.data.dataset import Dataset
from riskgen.errors import UserError
from riskgen.methods.screening import Drawer, sample_ids
from riskgen.models.cards import BackboneCard, ClassifierCard
from riskgen.models.checkpoints import save_weights
from riskgen.runtime.seeds import fingerprint
from riskgen.stages.context import Context
from riskgen.study import jobs
from riskgen.training import error_predictor

log = logging.getLogger(__name__)


def fit_predictor(job: jobs.FitErrorPredictor, context: Context) -> None:
    rows, embeds = _validation(job.data, job.embeddings, job.fraction)
    answers = pd.read_parquet(job.predictions).set_index("id")["prediction"]
    wrong = torch.tensor(rows["id"].map(answers).to_numpy() != rows["label"].to_numpy())
    predictor = error_predictor.fit_error_predictor(embeds, wrong, job.kind, job.seed)
    if predictor is None:
        log.warning(
            "%d errors in %d validation images: screening is skipped.", wrong.sum(), len(wrong)
        )
    save_weights(predictor or nn.Identity(), context.draft)


@torch.no_grad()
def screen(job: jobs.Screen, context: Context) -> None:
    draw = embedding_drawer(job)
    parts = []
    for label in Dataset.read_card(job.data).labels:
        ids, started = sample_ids(label, job.per_category), time.perf_counter()
        drawn = draw(label, ids)
        seconds = np.full(len(ids), (time.perf_counter() - started) / len(ids))
        outcome = np.where(drawn.accepted, "accepted", "best draw")
        if draw.predictor is None:
            outcome = np.full(len(ids), "skipped" if job.predictor else "off")
        parts.append((ids, drawn.embeds.numpy(), outcome, seconds))
    sample_id, chosen, screening, seconds = map(np.concatenate, zip(*parts, strict=True))
    arrays = {"sample_id": sample_id, "embeds": chosen, "screening": screening, "seconds": seconds}
    np.savez(context.draft, allow_pickle=False, identity=screening_identity(job), **arrays)


def screening_identity(job: jobs.Screen) -> str:
    """Of what the embeddings come from. Their own last bits vary with device and batch size."""
    rows = Dataset.load(job.data).validation(job.fraction)
    return fingerprint(
        job.version,
        rows[["digest", "label"]].to_numpy().tolist(),
        BackboneCard.read(job.backbone).sha256,
        job.classifier and ClassifierCard.read(job.classifier).sha256,
        job.model_dump(include={"predictor_kind", "max_draws", "seed"}),
    )


def embedding_drawer(job: jobs.Screen) -> Drawer:
    rows, embeds = _validation(job.data, job.embeddings, job.fraction)
    card, labels, predictor = (
        Dataset.read_card(job.data),
        torch.tensor(rows["label"].to_numpy()),
        None,
    )
    if absent := set(card.labels) - set(rows["label"]):
        key = card.classes[min(absent)].key
        raise UserError(f"Class '{key}' has too few images for one to be left for validation.")
    if job.predictor and (weights := load_file(job.predictor)):
        predictor = error_predictor.network(str(job.predictor_kind), embeds.shape[1])
        predictor.load_state_dict(weights)
    return Drawer(embeds, labels, job.seed, predictor, job.max_draws)


def _validation(data: Path, embeddings: Path, fraction: float) -> tuple[pd.DataFrame, Tensor]:
    dataset = Dataset.load(data)
    rows = dataset.validation(fraction)
    chosen = dataset.validation()["id"].isin(rows["id"]).to_numpy()
    return rows, torch.from_numpy(np.load(embeddings)[chosen])

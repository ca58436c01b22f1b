"""Runs the pilot behind `scale: auto`, once for each set of images."""

import shutil
from pathlib import Path

import torch

from riskgen.data.dataset import Dataset
from riskgen.methods.pilot import pilot_samples, run_pilot
from riskgen.models.cards import ClassifierCard
from riskgen.models.classifier import Classifier
from riskgen.runtime.files import write_text
from riskgen.runtime.seeds import fingerprint
from riskgen.stages.context import Context
from riskgen.stages.screen import embedding_drawer, screening_identity
from riskgen.stages.shards import load_models, shard_fingerprint
from riskgen.study import jobs


@torch.no_grad()
def pilot(job: jobs.RunPilot, context: Context) -> None:
    shard, screen, hardware = job.shard, job.screen, context.hardware
    card = Dataset.read_card(shard.data)
    prompts = {label: card.classes[label].prompt for label in card.labels}
    # Kept beside the images and not keyed by the judge, so that a new judge remakes none of them.
    key = fingerprint(shard_fingerprint(shard), prompts, screening_identity(screen))
    kept = Path(shard.store, ".pilots", f"{key[:16]}.json")
    if not kept.exists():
        models = load_models(shard, hardware)
        fitted = job.judge and ClassifierCard.read(job.judge).fitted
        judge = Classifier.load(job.judge, hardware) if job.judge and fitted else None
        samples = pilot_samples(shard.row, models, prompts, embedding_drawer(screen))
        outcome = run_pilot(shard.row, models, judge, samples, shard.seed, hardware)
        write_text(kept, outcome.model_dump_json(indent=1))
    shutil.copyfile(kept, context.draft)

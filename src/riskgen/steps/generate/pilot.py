"""Runs the pilot behind `scale: auto`, once for each set of images."""

import shutil
from pathlib import Path

import torch

from riskgen.data.dataset import Dataset
from riskgen.methods.pilot import run_pilot
from riskgen.runtime.files import write_text
from riskgen.runtime.seeds import fingerprint
from riskgen.sources.interface import chooser_of
from riskgen.steps import jobs
from riskgen.steps.context import Context
from riskgen.steps.generate.error_predictor import with_predictor
from riskgen.steps.generate.material import source_of
from riskgen.steps.generate.screen import screening_identity
from riskgen.steps.generate.shard_models import if_fitted, load_models
from riskgen.steps.generate.shard_samples import shard_fingerprint


@torch.no_grad()
def pilot(job: jobs.RunPilot, context: Context) -> None:
    shard, screen, hardware = job.shard, job.screen, context.hardware
    data = Dataset.load(shard.data)
    prompts = {label: data.card.classes[label].prompt for label in data.card.labels}
    # Kept beside the images and not keyed by the judge, so that a new judge remakes none of them.
    key = fingerprint(
        job.version,
        shard_fingerprint(shard, shard.row.settings.identity),
        prompts,
        screening_identity(screen, data),
    )
    kept = Path(shard.store, ".pilots", f"{key[:16]}.json")
    if not kept.exists():
        models, judge = load_models(shard, hardware), if_fitted(job.judge, hardware)
        material = with_predictor(screen, data, context)[0]
        source = chooser_of(source_of(screen), material), material.pool
        outcome = run_pilot(shard.row, models, judge, prompts, source, shard.seed, hardware)
        write_text(kept, outcome.model_dump_json(indent=1))
    shutil.copyfile(kept, context.draft)

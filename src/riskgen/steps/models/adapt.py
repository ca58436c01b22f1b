"""Trains a study's adapter, or finds the one that the same training gave before."""

import shutil
from pathlib import Path

import pandas as pd

from riskgen.data.dataset import Dataset
from riskgen.errors import UserError
from riskgen.runtime.files import atomic, content_hash, write_text
from riskgen.runtime.seeds import fingerprint
from riskgen.steps import jobs
from riskgen.steps.context import Context
from riskgen.study.adapters import ADAPTER_CARD, AdapterCard

# A pixel DDPM may be adapted to these multiples of its own size.
ENLARGEMENTS = (1, 2, 4)


def adapt(job: jobs.Adapt, context: Context) -> None:
    data, settings = Dataset.load(job.data), job.settings
    rows = data.rows("train", limit=settings.images)
    if len(rows) < 2:
        raise UserError(f"Dataset '{settings.dataset}' has too few training images for `adapt`.")
    key = fingerprint(
        job.version,
        settings.model_dump(exclude={"dataset"}),
        job.seed,
        rows[["digest", "label"]].to_numpy().tolist(),
        [category.prompt for category in data.card.classes],
        (job.base_name, content_hash(job.base), content_hash(job.encoder)),
    )
    if not (kept := context.kept(key[:16])).exists():
        with atomic(kept) as draft:
            draft.mkdir()
            _train(job, data, rows, context, draft, context.scratch(key))
    shutil.copytree(kept, context.draft)


def _train(
    job: jobs.Adapt,
    data: Dataset,
    rows: pd.DataFrame,
    context: Context,
    folder: Path,
    scratch: Path,
) -> None:
    import torch

    from riskgen.data.loader import Images
    from riskgen.data.view import square
    from riskgen.models.adapted import load_base
    from riskgen.models.adapter_encoder import Features
    from riskgen.models.ddpm import Ddpm
    from riskgen.training import adapters

    hardware, settings = context.hardware, job.settings
    base, features = load_base(job.base, hardware), Features(job.encoder, hardware)
    sides = [base.size * times for times in ENLARGEMENTS if isinstance(base, Ddpm)]
    sides = [side for side in sides if side <= data.card.short_side] or [base.size]
    size = settings.size or adapters.least_clear_size(rows, sides, features, hardware)
    base.latent_shape(size)  # which refuses a size that the backbone cannot make
    images = Images(rows, square(size), cache=True)
    classes, labels = pd.factorize(rows["label"], sort=True)
    card = AdapterCard(
        base=job.base_name,
        revision=job.revision,
        encoder=settings.encoder,
        size=size,
        grey=adapters.is_grey(images),
        prompts=[data.card.classes[label].prompt for label in labels],
    )
    write_text(folder / ADAPTER_CARD, card.model_dump_json(indent=1) + "\n")
    adapters.train_adapter(
        base,
        images,
        features,
        torch.from_numpy(classes),
        settings,
        job.seed,
        hardware,
        folder,
        scratch,
    )

"""Saves the real images that samples start from. An attack's are as the target sees them."""

import hashlib
import math
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import pandas as pd

from riskgen.data.dataset import Dataset, DatasetCard
from riskgen.data.images import View, encode_png
from riskgen.data.loader import Images
from riskgen.data.sampling import in_turns
from riskgen.errors import UserError
from riskgen.models.cards import ClassifierCard
from riskgen.runtime.files import atomic
from riskgen.steps import jobs
from riskgen.steps.context import Context


def pick_sources(job: jobs.PickSources, context: Context) -> None:
    data = Dataset.load(job.data)
    rows = data.rows(job.split)
    rows = (in_turns(rows) if job.evenly else rows)[: job.count]
    if rows.empty:
        raise UserError(f"The dataset has no {job.split} images to attack.")
    images = source_images(rows, data.card, ClassifierCard.read(job.classifier).conventions.view)
    pictures = (images[[position]][0] for position in range(len(rows)))
    manifest = saved_sources(pictures, Path(job.store)).assign(
        sample_id=rows["digest"], position=rows.index, source_id=rows["id"], label=rows["label"]
    )
    manifest.to_parquet(context.draft)


def saved_sources(pictures: Iterable[np.ndarray], store: Path) -> pd.DataFrame:
    """Save each image under its own hash, so that none replaces another, and list the files."""
    rows = []
    for content in map(encode_png, pictures):
        digest = hashlib.sha256(content).hexdigest()
        file = store / f"{digest[:16]}.png"
        if not file.exists() or file.read_bytes() != content:
            with atomic(file) as draft:
                draft.write_bytes(content)
        rows.append((str(file), digest, len(content)))
    return pd.DataFrame(rows, columns=["file", "sha256", "bytes"])


def source_images(rows: pd.DataFrame, data: DatasetCard, view: View) -> Images:
    return Images(rows, exif=view.exif) if size_before_enlarging(data, view) else Images(rows, view)


def attacked_size(data: DatasetCard, view: View) -> tuple[int, int]:
    return size_before_enlarging(data, view) or view.size


def size_before_enlarging(data: DatasetCard, view: View) -> tuple[int, int] | None:
    """Return the size of small images that the model enlarges: they are altered before that."""
    if view.exif == "ignore" and len(set(data.size or ())) > 1:
        return None  # the index has their upright size, and some may be stored on their side
    return data.size if data.size and math.prod(data.size) < math.prod(view.size) else None

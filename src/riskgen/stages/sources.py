"""The real images that attacks start from, saved as the target sees them."""

import math

import pandas as pd

from riskgen.data.dataset import Dataset, DatasetCard, Images
from riskgen.data.images import View, save_png
from riskgen.errors import UserError
from riskgen.models.cards import ClassifierCard
from riskgen.runtime.files import file_hash
from riskgen.stages.context import Context
from riskgen.study import jobs


def pick_sources(job: jobs.PickSources, context: Context) -> None:
    data = Dataset.load(job.data)
    rows = data.rows("test", limit=job.count)
    if rows.empty:
        raise UserError("The dataset has no test images to attack.")
    images = source_images(rows, data.card, ClassifierCard.read(job.classifier).conventions.view)
    files = [context.draft / f"{digest}.png" for digest in rows["digest"]]
    for position, file in enumerate(files):
        save_png(images[[position]][0], file)
    manifest = {
        "sample_id": rows["digest"],
        "position": rows.index,
        "file": [str(context.output / file.name) for file in files],
        "sha256": [file_hash(file) for file in files],
        "bytes": [file.stat().st_size for file in files],
        "source_id": rows["id"],
        "label": rows["label"],
    }
    pd.DataFrame(manifest).to_parquet(context.draft / jobs.MANIFEST)


def source_images(rows: pd.DataFrame, data: DatasetCard, view: View) -> Images:
    """Small images that the model enlarges, such as CIFAR's, are attacked at their own size."""
    stay_small = data.size and math.prod(data.size) < math.prod(view.size)
    return Images(rows) if stay_small else Images(rows, view)

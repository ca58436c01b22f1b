"""Gathers what a source needs to choose the starts of a generator's samples."""

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from riskgen.data.dataset import Dataset
from riskgen.data.loader import Images
from riskgen.data.view import square
from riskgen.models.cards import BackboneCard
from riskgen.models.classifier import Classifier
from riskgen.runtime.tensors import to_tensor
from riskgen.sources.interface import Material, Photos
from riskgen.steps import jobs
from riskgen.steps.context import Context
from riskgen.study.sources import first_possible


def source_of(job: jobs.Screening) -> str:
    return first_possible(job.sources, BackboneCard.read(job.backbone).offers)


def material_of(job: jobs.Screening, data: Dataset, context: Context) -> Material:
    rows, backbone = (
        data.validation(job.choosing.validation_fraction),
        BackboneCard.read(job.backbone),
    )
    side = job.choosing.size or backbone.side_for(data.card.short_side)
    view = square(side)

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

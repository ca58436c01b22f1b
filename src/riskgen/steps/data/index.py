"""The job that reads a dataset, finds its units and divides it."""

from functools import partial

import numpy as np

from riskgen.data.dataset import Dataset
from riskgen.data.index import build_index
from riskgen.data.loader import Images
from riskgen.steps import jobs
from riskgen.steps.context import Context
from riskgen.study.training import Training


def index(job: jobs.Index, context: Context) -> None:
    threads, sample = context.compute.threads or 1, context.limits.images
    embed = partial(judge_features, job, context) if job.trunk and not sample else None
    build_index(job, context.draft, threads, context.output.name, sample, embed)


def judge_features(job: jobs.Index, context: Context, data: Dataset) -> np.ndarray:
    """Embed each image as the judge will, so that its own pass finds them all in the cache."""
    import torch.nn.functional as F
    from torch import Tensor

    from riskgen.models.classifier import over_images
    from riskgen.steps.models.opening import open_classifier

    assert job.judge
    opening = jobs.Prepare(
        name="judge",
        spec=job.judge,
        data=context.draft,
        origin=job.trunk,
        weights=None,
        class_list=None,
        companions=[],
        seed=job.seed,
        usual_recipe=Training(),
        role="judge",
        embeddings=job.embeddings,
    )
    judge, card = open_classifier(opening, data, job.seed, context)

    def directions(images: Tensor) -> Tensor:
        return F.normalize(judge.logits_and_features(images)[1]).half()

    with judge.remembering(card):
        images = Images(data.table, judge.view)
        return over_images(directions, images, judge.working_size, context.hardware)

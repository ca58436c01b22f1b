"""Teaches a judge the names of the classes, if those names describe the images."""

import logging
import re

import numpy as np
import pandas as pd
import torch

from riskgen.data.dataset import Dataset
from riskgen.data.loader import Images
from riskgen.models.cards import ClassifierCard, Naming
from riskgen.models.classifier import over_images
from riskgen.models.naming import Namer
from riskgen.steps import jobs
from riskgen.steps.context import Context
from riskgen.study.image_limits import NAMED_IMAGES

log = logging.getLogger(__name__)

TEXTS_FILE = "names.npy"
# The names alone must sort this share of a sample to be used, and the second to outvote a fit.
USABLE, GOOD, WEIGHT = 0.75, 0.85, 0.6


@torch.no_grad()
def naming_for(
    job: jobs.Prepare,
    judge: ClassifierCard,
    data: Dataset,
    fitted_on: pd.DataFrame,
    context: Context,
) -> Naming | None:
    """Return how a judge uses the class names, or None for names like `3` or `type B`.

    A folder with only test images is sampled from those.
    """
    assert job.namer and judge.embeddings
    classes, labels, namer = data.card.classes, data.card.labels, Namer(job.namer, context.hardware)
    answers = (
        name
        for each in job.rivals
        for name in ClassifierCard.read(each).class_names[len(classes) :]
    )
    others = sorted({name for name in answers if not re.fullmatch(r"output \d+", name)})
    own = [each.prompt if each.prompt != each.name else _photo_of(each.name) for each in classes]
    texts = namer.texts([*own, *map(_photo_of, others)]).cpu().numpy()

    rows = (fitted_on if len(fitted_on) else data.rows("test"))[:NAMED_IMAGES]
    images = Images(rows, judge.conventions.view)
    with namer.remembering(judge.embeddings):
        seen = over_images(namer.embed, images, namer.view.size, context.hardware)
    right = (np.array(labels)[(seen @ texts[labels].T).argmax(1)] == rows["label"]).mean()
    log.info("The names alone sort %.0f%% of %d images.", 100 * right, len(rows))
    if right < USABLE:
        return None
    np.save(context.draft / TEXTS_FILE, texts)
    weight = WEIGHT if right >= GOOD or fitted_on.empty else 0.0
    return Naming(
        origin=job.namer,
        texts=context.output / TEXTS_FILE,
        others=others,
        labels=labels,
        weight=weight,
    )


def _photo_of(name: str) -> str:
    return f"a photo of a {name}."

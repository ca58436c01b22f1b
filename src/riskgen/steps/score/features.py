"""The features that distances and diversity are measured in."""

from contextlib import nullcontext

import numpy as np
import pandas as pd

from riskgen.data.dataset import Dataset
from riskgen.data.loader import Images
from riskgen.models.cards import ClassifierCard
from riskgen.models.classifier import Classifier, over_images
from riskgen.runtime.devices import Hardware
from riskgen.steps import jobs
from riskgen.steps.context import Context


def real_features(job: jobs.RealFeatures, context: Context) -> None:
    rows = Dataset.load(job.data).validation()
    usable = len(rows) and has_features(job.extractor)
    found = np.zeros((0, 1))
    if usable:
        found = features(job.extractor, rows, context.hardware, are_real=True)
    np.savez(context.draft, ids=rows["id"].to_numpy(str), features=found)


def has_features(extractor: jobs.Extractor) -> bool:
    return extractor.inception or ClassifierCard.read(extractor.folder).has_features


def features(
    extractor: jobs.Extractor, rows: pd.DataFrame, hardware: Hardware, are_real: bool = False
) -> np.ndarray:
    if extractor.inception:
        from riskgen.evaluation.inception import SIZE, Inception

        inception = Inception(extractor.folder, hardware.device)
        return over_images(inception, Images(rows, inception.view), SIZE, hardware)
    model = Classifier.load(extractor.folder, hardware, with_names=False)
    images, size = Images(rows, model.view), model.working_size
    with model.remembering(ClassifierCard.read(extractor.folder)) if are_real else nullcontext():
        return over_images(lambda x: model.logits_and_features(x)[1], images, size, hardware)

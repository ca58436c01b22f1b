"""Loads the models that a shard's method works with."""

from pathlib import Path

import numpy as np
import torch

from riskgen.methods.interface import Models
from riskgen.methods.purifier import Purifier
from riskgen.models.backbone import Backbone
from riskgen.models.cards import BackboneCard, ClassifierCard
from riskgen.models.classifier import Classifier
from riskgen.runtime.devices import Hardware
from riskgen.steps import jobs


def load_models(job: jobs.Shard, hardware: Hardware) -> Models:
    models = Models(
        purifier=load_purifier(job.purifier, hardware),
        holder=if_fitted(job.holder, hardware),
        other_targets=[Classifier.load(folder, hardware) for folder in job.other_targets],
    )
    if job.classifier:
        models.classifier = Classifier.load(job.classifier, hardware)
    if job.backbone:
        models.backbone = Backbone.load(BackboneCard.read(job.backbone), hardware)
    if job.text_embeds and (embeds := np.load(job.text_embeds)["embeds"]).size:
        models.text_embeds = torch.tensor(embeds).to(hardware.device)
    return models


def if_fitted(folder: Path | None, hardware: Hardware) -> Classifier | None:
    """Load a judge or holder, unless there is none or it had no images to be fitted on."""
    fitted = folder and ClassifierCard.read(folder).fitted
    return Classifier.load(folder, hardware) if folder and fitted else None


def load_purifier(settings: jobs.Purify | None, hardware: Hardware) -> Purifier | None:
    if settings is None:
        return None
    from riskgen.models.ddpm import Ddpm

    return Purifier(Ddpm(BackboneCard.read(settings.backbone).folder, hardware), settings.t)

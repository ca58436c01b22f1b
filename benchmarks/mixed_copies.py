"""Mixup's copies as a generator, so that the judge labels them as it does generated images."""

from pathlib import Path

import torch
from torch import Tensor

from riskgen.data.dataset import Dataset
from riskgen.data.loader import Images
from riskgen.methods.interface import Batch, Models
from riskgen.runtime.tensors import per_image, to_tensor
from riskgen.study.methods import OwnGenerator


def mixed_copies(batch: Batch, models: Models, settings: OwnGenerator) -> Tensor:
    """Mix a training image of each sample's class with any other, which has the smaller share."""
    rows = Dataset.load(Path(settings.index)).rows("train")
    images, by_class = Images(rows, models.classifier.view), rows.groupby("label").indices
    first, second, share = batch.noise.uniform(3).unbind(1)
    pairs = zip(batch.labels.tolist(), first.tolist(), strict=True)
    own = [by_class[label][int(draw * len(by_class[label]))] for label, draw in pairs]
    others = (second * len(rows)).long().tolist()
    device = batch.labels.device
    pictures = (to_tensor(images[each], device) for each in (own, others))
    return torch.lerp(*pictures, per_image(share / 2))

"""TAIGen's masks: the pixels that an attack step leaves alone."""

import torch
import torch.nn.functional as F
from torch import Tensor

from riskgen.methods.gradients import without_label
from riskgen.methods.interface import Batch
from riskgen.models.classifier import NEVER, Classifier
from riskgen.models.gradcam import gradcam, unit_range
from riskgen.study.attacks import Taigen

ATTENTION_CHANNELS = {"red": [0], "green": [1], "blue": [2], "all": [0, 1, 2], "none": []}


def decoy_gradcam(classifier: Classifier, batch: Batch, settings: Taigen) -> Tensor:
    """Return Grad-CAM for a class drawn from those that the model ranks next to the true one."""
    others = without_label(classifier(batch.inputs), batch.labels)
    choices = (others > NEVER).sum(1).clamp(1, settings.decoys)
    rank = (batch.noise.stream("decoy").uniform() * choices).long()
    decoys = others.argsort(1, descending=True).gather(1, rank[:, None])[:, 0]
    return gradcam(classifier, batch.inputs, decoys)


def channel_masks(attention: list[Tensor], decoy_map: Tensor, settings: Taigen) -> Tensor:
    """Return the masks of Equation 7, which are true where a pixel keeps its unattacked value."""
    maps = decoy_map.repeat(1, 3, 1, 1)
    if attention:
        size = decoy_map.shape[2:]
        resized = [unit_range(F.interpolate(each, size, mode="bilinear")) for each in attention]
        channels = ATTENTION_CHANNELS[settings.attention_channels]
        maps[:, channels] = unit_range(torch.stack(resized).sum(0))
    return maps > settings.threshold

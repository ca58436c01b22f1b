"""Keeps a model's balance between the classes while it is trained further.

A model that was trained with class weights, or to miss few defects, leans toward some classes.
Plain cross-entropy would undo that. So its leaning is measured, and taken off the logits in the
loss, as logit adjustment does with a prior.
"""

import numpy as np
import pandas as pd
import torch
import torch.nn.functional as F
from torch import Tensor

from riskgen.data.loader import Images
from riskgen.models.classifier import Classifier, over_images
from riskgen.runtime.devices import Hardware

MOST_IMAGES = 4000
# Against the summed loss. It settles the fit where the model has every image right.
PENALTY = 0.02


def leaning_of(
    model: Classifier, rows: pd.DataFrame, soft_labels: np.ndarray | None, hardware: Hardware
) -> Tensor:
    """Measure, for each output, by how much the model's logit exceeds what the labels call for."""
    at = np.arange(0, len(rows), -(-len(rows) // MOST_IMAGES))
    images = Images(rows.iloc[at], model.view)
    logits = torch.from_numpy(over_images(model, images, model.working_size, hardware)).double()
    labels = torch.tensor(rows["label"].to_numpy()[at])
    classes = labels.unique()
    targets = F.one_hot(labels) if soft_labels is None else torch.from_numpy(soft_labels[at])
    targets = F.normalize(targets[:, classes].double(), p=1)
    leaning = torch.zeros(logits.shape[1])
    leaning[classes] = fitted_offsets(logits[:, classes], targets).float()
    return leaning.to(hardware.device)


@torch.enable_grad()
def fitted_offsets(logits: Tensor, targets: Tensor) -> Tensor:
    """Fit `logits * scale - offsets` to the targets. The scale keeps confidence out of them."""
    offsets = logits.new_zeros(logits.shape[1], requires_grad=True)
    log_scale = logits.new_zeros((), requires_grad=True)
    optimizer = torch.optim.LBFGS([offsets, log_scale], max_iter=100, line_search_fn="strong_wolfe")

    def loss() -> Tensor:
        optimizer.zero_grad()
        value = F.cross_entropy(logits * log_scale.exp() - offsets, targets, reduction="sum")
        value = value + PENALTY * offsets.square().sum() + log_scale.square() / 2
        value.backward()
        return value

    optimizer.step(loss)
    return offsets.detach()

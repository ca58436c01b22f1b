"""Training a classifier, or only the last layer of a probe."""

from pathlib import Path

import numpy as np
import pandas as pd
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from riskgen.data.dataset import Images
from riskgen.models.classifier import Classifier, over_images
from riskgen.models.networks import Probe
from riskgen.runtime.devices import Hardware
from riskgen.runtime.tensors import to_tensor
from riskgen.study.training import Training
from riskgen.training.augment import augmented
from riskgen.training.loop import fit


def train_classifier(
    classifier: Classifier,
    rows: pd.DataFrame,
    recipe: Training,
    seed: int,
    hardware: Hardware,
    *,
    added: pd.DataFrame | None = None,
    validation: pd.DataFrame | None = None,
    checkpoint: Path | None = None,
) -> None:
    """Added images change what is trained on, not for how many steps."""
    device, real_count = hardware.device, len(rows)
    domains = rows["domain"].unique() if recipe.batch_per_domain else [""]
    if added is not None:
        # Spread over the domains, so that each step's batch keeps its size.
        rows = pd.concat([rows, added.assign(domain=np.resize(domains, len(added)))])
    images = Images(rows, classifier.view, cache=True)
    labels = torch.tensor(rows["label"].to_numpy(), device=device)
    if isinstance(classifier.network, Probe):
        _fit_probe(classifier, images, labels, recipe, seed, hardware)
        return
    mixed_precision = device.type == "cuda" and hardware.dtype(classifier) == torch.bfloat16

    def loss(batch: list[int]) -> Tensor:
        inputs, targets = augmented(to_tensor(images[batch], device), recipe.augment), labels[batch]
        share, partners = 1.0, torch.arange(len(batch))
        if recipe.mixup:
            share = float(torch.distributions.Beta(recipe.mixup, recipe.mixup).sample())
            partners = torch.randperm(len(batch))
            inputs = inputs[partners].lerp(inputs, share)
        with torch.autocast(device.type, torch.bfloat16, enabled=mixed_precision):
            logits = classifier(inputs)
        own, other = F.cross_entropy(logits, targets), F.cross_entropy(logits, targets[partners])
        return share * own + (1 - share) * other

    def accuracy() -> float:
        assert validation is not None
        held_out = Images(validation, classifier.view)
        logits = over_images(classifier, held_out, classifier.view.size, hardware)
        return float((logits.argmax(1) == validation["label"]).mean())

    groups = [np.arange(len(rows))]
    if recipe.batch_per_domain:
        groups = [np.flatnonzero(rows["domain"] == domain) for domain in domains]
    fit(
        classifier,
        loss,
        groups,
        recipe,
        seed,
        epoch_size=real_count,
        checkpoint=checkpoint,
        accuracy=accuracy if validation is not None and len(validation) else None,
    )


def _fit_probe(
    probe: Classifier,
    images: Images,
    labels: Tensor,
    recipe: Training,
    seed: int,
    hardware: Hardware,
) -> None:
    assert isinstance(probe.network, Probe)
    assert probe.columns is not None
    head, outputs = probe.network.head[0], probe.columns[labels]
    assert isinstance(head, nn.Linear)
    found = over_images(
        lambda x: probe.logits_and_features(x)[1], images, probe.view.size, hardware
    )
    features = torch.from_numpy(found).to(hardware.device)
    mean, std = features.mean(0), features.std(0) + 1e-6
    features = (features - mean) / std
    nn.init.zeros_(head.weight)

    def loss(batch: list[int]) -> Tensor:
        kept = F.dropout(features[batch], 0.3)
        return F.cross_entropy(head(kept), outputs[batch], label_smoothing=0.1)

    fit(head, loss, [np.arange(len(labels))], recipe, seed)
    # Fold the standardisation into the layer, so that its weights are all there is to save.
    head.bias.sub_(head.weight.div_(std) @ mean)

"""Training a classifier, or only the last layer of a probe."""

import math
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from riskgen.data.loader import Images
from riskgen.models.classifier import Classifier, framed, over_images
from riskgen.models.networks import Exported, Probe
from riskgen.runtime.devices import Hardware
from riskgen.runtime.tensors import sent, to_tensor
from riskgen.study.training import Training
from riskgen.training.augment import augmented, with_destroyed
from riskgen.training.balance import Balance
from riskgen.training.loop import fit
from riskgen.training.pictures import Pictures, Read

# Fixed, so that the batch size changes no random draw.
PROBE_CHUNK = 64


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
    no_class: int | None = None,
    soft_labels: np.ndarray | None = None,
    balance: Balance | None = None,
    alter: Callable[[Tensor], Tensor] | None = None,
    file_size: tuple[int, int] | None = None,
) -> None:
    """Train a classifier on `rows`. Added images change what is trained on, not for how many steps.

    With `no_class`, destroyed images are mixed in under that label. `soft_labels` are for `rows`,
    and `added` may have a column `soft_label`. Training keeps the `balance` between the classes
    that some model has.

    `alter` changes each batch after the recipe's own augmentation. Given `file_size`, it comes
    first instead, and gets the files of that size before they are enlarged.
    """
    device, real_count = hardware.device, len(rows)
    domains = rows["domain"].unique() if recipe.batch_per_domain else [""]
    if added is not None and len(added):
        # Spread over the domains, so that each step's batch keeps its size.
        rows = pd.concat([rows, added.assign(domain=np.resize(domains, len(added)))])
    made_from = len(rows) if added is None or "digest" in added else real_count
    pictures = Pictures(rows, classifier.view, made_from, file_size)
    labels = torch.tensor(rows["label"].to_numpy(), device=device)
    steps = recipe.steps_for(real_count, math.prod(classifier.view.size))
    recipe = recipe.model_copy(update={"steps": steps})

    def examples(batch: Read) -> tuple[Tensor, Tensor]:
        parts = [to_tensor(part, device) for part in batch.parts]
        if alter and file_size:
            parts = [framed(alter(part), classifier.view).clamp(0, 1) for part in parts]
        inputs = torch.cat(parts) if len(parts) > 1 else parts[0]
        targets = labels[sent(batch.rows, device)]
        if no_class is not None:
            inputs, targets = with_destroyed(inputs, targets, no_class)
        inputs = augmented(inputs, recipe.augment)
        return alter(inputs) if alter and not file_size else inputs, targets

    if isinstance(classifier.network, Probe):
        _fit_probe(
            classifier, lambda at: examples(pictures.read(at)), len(rows), recipe, seed, hardware
        )
        return
    mixed_precision = trains_in_bfloat16(classifier, hardware)

    leaning = balance.leaning() if balance else None

    if (soft := _soft_targets(rows, soft_labels)) is not None:
        labels = torch.from_numpy(soft).to(device)

    def loss(batch: Read) -> Tensor:
        inputs, targets = examples(batch)
        if recipe.mixup:
            share = float(torch.distributions.Beta(recipe.mixup, recipe.mixup).sample())
            partners = torch.randperm(len(targets), device=device)
            inputs = inputs[partners].lerp(inputs, share)
        with torch.autocast(device.type, torch.bfloat16, enabled=mixed_precision):
            logits = classifier(inputs)
        if leaning is not None:
            logits = logits - leaning
        if targets.ndim == 2:  # the outputs beyond the dataset's classes are never right
            targets = F.pad(targets, (0, logits.shape[1] - targets.shape[1]))
        own = F.cross_entropy(logits, targets)
        if not recipe.mixup:
            return own
        return share * own + (1 - share) * F.cross_entropy(logits, targets[partners])

    def accuracy() -> float:
        assert validation is not None
        held_out = Images(validation, classifier.view)
        logits = over_images(classifier, held_out, classifier.working_size, hardware)
        return float((logits.argmax(1) == validation["label"]).mean())

    groups = [np.arange(len(rows))]
    if recipe.batch_per_domain:
        groups = [np.flatnonzero(rows["domain"] == domain) for domain in domains]
    if recipe.balanced:
        groups = [_with_equal_classes(each, rows["label"].to_numpy()[each]) for each in groups]
    fit(
        classifier,
        loss,
        groups,
        recipe,
        seed,
        read=pictures.read,
        epoch_size=real_count,
        checkpoint=checkpoint,
        accuracy=accuracy if validation is not None and len(validation) else None,
    )
    if balance:
        balance.restore(classifier)


def _soft_targets(rows: pd.DataFrame, first: np.ndarray | None) -> np.ndarray | None:
    """Return every row's class probabilities, if the `first` rows or others have soft labels."""
    own = rows["soft_label"].notna().to_numpy() if "soft_label" in rows else np.zeros(0, bool)
    later = np.array(rows["soft_label"][own].tolist()) if own.any() else None
    if (given := first if first is not None else later) is None:
        return None
    targets = (rows[["label"]].to_numpy() == np.arange(given.shape[1])).astype(np.float32)
    if first is not None:
        targets[: len(first)] = first
    if later is not None:
        targets[own] = later
    return targets


def _with_equal_classes(examples: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Repeat the examples of each class until it has as many as the largest."""
    classes, sizes = np.unique(labels, return_counts=True)
    return np.concatenate([np.resize(examples[labels == each], sizes.max()) for each in classes])


def trains_in_bfloat16(classifier: Classifier, hardware: Hardware) -> bool:
    """Tell whether to train in bfloat16.

    It would round a confident probability to 1, and an exported graph checks its types.
    """
    suits = not (classifier.conventions.probabilities or isinstance(classifier.network, Exported))
    return suits and hardware.device.type != "mps" and hardware.dtype(classifier) == torch.bfloat16


def _fit_probe(
    probe: Classifier,
    examples: Callable[[list[int]], tuple[Tensor, Tensor]],
    count: int,
    recipe: Training,
    seed: int,
    hardware: Hardware,
) -> None:
    assert isinstance(probe.network, Probe)
    assert probe.columns is not None
    head = probe.network.head[0]
    assert isinstance(head, nn.Linear)
    torch.manual_seed(seed)
    found, labels = [], []
    with torch.no_grad():
        for batch in torch.arange(count).split(PROBE_CHUNK):
            inputs, targets = examples(batch.tolist())
            parts = inputs.split(hardware.batch_size(probe.working_size))
            found += [probe.logits_and_features(part)[1] for part in parts]
            labels.append(targets)
    features, outputs = torch.cat(found), probe.columns[torch.cat(labels)]
    mean, std = features.mean(0), features.std(0) + 1e-6
    features = (features - mean) / std
    nn.init.zeros_(head.weight)

    def loss(batch: Tensor) -> Tensor:
        kept = F.dropout(features[batch], 0.3)
        return F.cross_entropy(head(kept), outputs[batch], label_smoothing=0.1)

    fit(head, loss, [np.arange(len(outputs))], recipe, seed)
    # Fold the standardisation into the layer, so that its weights are all there is to save.
    head.bias.sub_(head.weight.div_(std) @ mean)

"""Trains an adapter on a dataset's images. The diffusion model and the encoder stay frozen."""

import logging
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import torch
import torch.nn.functional as F
from safetensors.torch import save_file
from torch import Tensor

from riskgen.data.loader import Images
from riskgen.data.view import square
from riskgen.models.adapted import used_levels
from riskgen.models.adapter import Adapter, class_condition, image_condition
from riskgen.models.adapter_encoder import Features
from riskgen.models.backbone import Backbone
from riskgen.models.classifier import over_images
from riskgen.models.probe import PROBE_LEAST_SIDE
from riskgen.runtime.devices import Hardware
from riskgen.runtime.tensors import per_image, sent, to_tensor
from riskgen.study.adapters import ADAPTER_WEIGHTS, EMBEDDING_WIDTH, ENCODER_WEIGHTS, Adaptation
from riskgen.study.training import Training
from riskgen.training.loop import fit

log = logging.getLogger(__name__)

LEARNING_RATE = 1.5e-3
# The shares of examples with no condition, for classifier-free guidance, and with only their class.
UNCONDITIONAL_SHARE, CLASS_SHARE = 0.1, 0.15
# Draws from a diagonal Gaussian miss the real embeddings' manifold; the adapter must tolerate that.
MOST_JITTER = 0.6
# The second stage's lowest noise level, as a share of all, and the weight of the encoder's loss.
MATCHED_FROM, MATCHING = 0.25, 0.03
# An axis with less of the first one's deviation holds only noise, which whitening would magnify.
LEAST_DEVIATION = 0.02
SAMPLED_IMAGES, FOLDS, TOLERATED_LOSS = 600, 3, 0.03
GREY_WITHIN = 3  # levels of 255, which JPEG's rounding stays below


def features_of(features: Features, images: Images, side: int, hardware: Hardware) -> Tensor:
    seen = max(side, PROBE_LEAST_SIDE)
    return torch.from_numpy(over_images(features, images, (seen, seen), hardware))


def least_clear_size(
    rows: pd.DataFrame, sides: list[int], features: Features, hardware: Hardware
) -> int:
    """Return the smallest side at which the classes are told apart nearly as well as at any."""
    from sklearn.linear_model import RidgeClassifierCV
    from sklearn.model_selection import cross_val_score

    rows = rows[:SAMPLED_IMAGES]
    rows = rows[rows.groupby("label")["label"].transform("size") >= FOLDS]
    if len(sides) == 1 or rows["label"].nunique() < 2:
        return sides[0]
    probe, recalls = RidgeClassifierCV(np.logspace(1, 4, 4), class_weight="balanced"), {}
    for side in sides:
        found = features_of(features, Images(rows, square(side)), side, hardware).numpy()
        folds = cross_val_score(probe, found, rows["label"], cv=FOLDS, scoring="balanced_accuracy")
        recalls[side] = float(folds.mean())
    log.info("Balanced accuracy of a linear probe, by side: %s", recalls)
    return next(side for side in sides if recalls[side] >= max(recalls.values()) - TOLERATED_LOSS)


def is_grey(images: Images) -> bool:
    return all(np.ptp(batch, axis=3).max() <= GREY_WITHIN for batch in images.batches(256))


def principal_axes(features: Tensor) -> tuple[Tensor, Tensor]:
    """Return the features' mean, and the matrix that takes centred ones to whitened embeddings."""
    variances, axes = torch.linalg.eigh(features.double().T.cov(correction=0))
    deviations = variances.flip(0)[:EMBEDDING_WIDTH].clamp_min(1e-12).sqrt()
    axes = axes.flip(1)[:, :EMBEDDING_WIDTH] / deviations.clamp_min(LEAST_DEVIATION * deviations[0])
    return features.mean(0), F.pad(axes.float(), (0, EMBEDDING_WIDTH - axes.shape[1])).contiguous()


def train_adapter(
    base: Backbone,
    images: Images,
    encoder: Features,
    classes: Tensor,
    settings: Adaptation,
    seed: int,
    hardware: Hardware,
    folder: Path,
    scratch: Path,
) -> None:
    """Train an adapter and save its weights in `folder`. `classes` count from zero, with no gap.

    It first learns to denoise. That soon teaches it an embedding's colours, but its content only
    slowly. So in a second stage, the encoder must also recognise the predicted clean image.
    """
    size, device = images[[0]].shape[1], hardware.device
    features = features_of(encoder, images, size, hardware)
    centre, axes = principal_axes(features)
    embeds = (features - centre) @ axes
    means = torch.stack([embeds[classes == each].mean(0) for each in classes.unique()])
    save_file({"centre": centre, "axes": axes, "means": means}, folder / ENCODER_WEIGHTS)
    centre, axes, embeds, means, classes = (
        each.to(device) for each in (centre, axes, embeds, means, classes)
    )
    levels, signals = used_levels(base, size), torch.tensor(base.schedule.signals, device=device)
    if base.unet.dtype == torch.float16:  # in which small gradients would vanish
        base.unet.float()
    torch.manual_seed(seed)
    adapter = Adapter(base.unet).to(device)

    def conditions(rows: Tensor) -> Tensor:
        draw, jitter = torch.rand(2, len(rows), 1, device=device)
        jittered = embeds[rows] + MOST_JITTER * jitter * torch.randn_like(embeds[rows])
        by_class = draw < UNCONDITIONAL_SHARE + CLASS_SHARE
        told = class_condition(means[classes[rows]]).where(by_class, image_condition(jittered))
        return told * (draw >= UNCONDITIONAL_SHARE)

    def mismatch(clean: Tensor, told: Tensor, rows: Tensor) -> Tensor:
        """Measure how far the encoder is from seeing the class and the embedding that were told."""
        seen = (encoder(base.decode(clean).clamp(0, 1)) - centre) @ axes
        logits = seen @ means.T - means.square().sum(1) / 2
        errors = F.cross_entropy(logits, classes[rows], reduction="none")
        errors = errors - F.cosine_similarity(seen, told[:, :EMBEDDING_WIDTH])
        return (errors * told.any(1)).mean()

    def loss(matching: bool, batch: tuple[np.ndarray, Tensor]) -> Tensor:
        with torch.no_grad():
            clean, rows = base.encode(to_tensor(batch[0], device)), sent(batch[1], device)
        lowest = round(MATCHED_FROM * levels) if matching else 0
        timesteps = torch.randint(lowest, levels, (len(clean),), device=device)
        noise, signal = torch.randn_like(clean), per_image(signals[timesteps])
        kept, added = signal.sqrt(), (1 - signal).sqrt()
        with adapter.steering(told := conditions(rows), timesteps):
            output = base.unprompted(kept * clean + added * noise, timesteps)
        # The error of the velocity, which stresses the noisy levels, where shapes are decided.
        if base.schedule.prediction == "v_prediction":
            error = output - (kept * noise - added * clean)
        else:
            error = (output - noise) / kept
        if not matching:
            return error.square().mean()
        return error.square().mean() + MATCHING * mismatch(clean - added * error, told, rows)

    stages = [(adapter, settings.steps), (adapter.film, settings.matching_steps)]
    for number, (trained, steps) in enumerate(stages):
        fit(
            trained,
            partial(loss, number == 1),
            [np.arange(len(images))],
            Training(lr=LEARNING_RATE, steps=steps, batch_size=settings.batch_size, clip_norm=1),
            seed + number,
            read=lambda rows: (images[rows], torch.tensor(rows)),
            # Short epochs, since a checkpoint is written only between them.
            epoch_size=50 * settings.batch_size,
            checkpoint=scratch / f"stage-{number}.pt",
        )
    weights = {name: each.half().cpu().contiguous() for name, each in adapter.state_dict().items()}
    save_file(weights, folder / ADAPTER_WEIGHTS)

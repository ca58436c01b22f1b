"""Gradients that neither underflow nor depend on the rest of the batch."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from riskgen.errors import UserError
from riskgen.methods.interface import Batch
from riskgen.runtime.tensors import per_image


def wrong_log_odds(logits: Tensor, labels: Tensor) -> Tensor:
    """Return log((1 - p) / p) of the true class. Cross-entropy is the softplus of this.

    So its gradient points where cross-entropy's does, without the factor 1 - p that rounds to
    zero for a confident prediction. Methods that keep only the direction climb this instead.
    """
    true = logits.gather(1, labels[:, None])[:, 0]
    return without_label(logits, labels).logsumexp(1) - true


def lead(logits: Tensor, labels: Tensor) -> Tensor:
    """Return the margin: by how much the strongest wrong class leads the true one."""
    return without_label(logits, labels).amax(1) - logits.gather(1, labels[:, None])[:, 0]


def without_label(logits: Tensor, labels: Tensor) -> Tensor:
    return logits.scatter(1, labels[:, None], -math.inf)


@torch.enable_grad()
def gradient(score: Callable[[Tensor], Tensor], at: Tensor) -> Tensor:
    """Return the gradient of a score per image, so that each image's gradient is its own."""
    at = at.detach().requires_grad_()
    total = score(at).sum()
    if not total.requires_grad:
        raise UserError("The model gives no gradients. Remove no_grad or detach from its forward.")
    return torch.autograd.grad(total, at)[0]


def ascent(classifier: Callable[[Tensor], Tensor], images: Tensor, batch: Batch) -> Tensor:
    """Return the direction in which the classifier's loss rises, with unit L1 norm per image."""
    slope = gradient(lambda x: wrong_log_odds(classifier(x), batch.labels), images)
    return unit(slope, 1, batch)


def unit(slope: Tensor, order: float, batch: Batch) -> Tensor:
    """Scale to unit norm per image.

    A zero or broken gradient becomes zero, and the batch counts it.
    """
    largest = slope.abs().amax((1, 2, 3))
    batch.note_gradients(largest)
    scaled = (slope / per_image(largest).clamp_min(torch.finfo(slope.dtype).tiny)).nan_to_num(0)
    return scaled / torch.linalg.vector_norm(scaled, order, (1, 2, 3), keepdim=True).clamp_min(1)


def project(images: Tensor, sources: Tensor, eps: float | None) -> Tensor:
    """Clamp the images into [0, 1] and the L-infinity ball around their sources.

    The radius is whole grey levels, so that it is kept when the image is saved.
    """
    if eps is not None:
        radius = math.floor(eps * 255 + 1e-6) / 255
        images = images.clamp(sources - radius, sources + radius)
    return images.clamp(0, 1)


def within_psnr(images: Tensor, sources: Tensor, decibels: float | None) -> Tensor:
    """Shrink each change that would bring its image below this PSNR."""
    if decibels is None:
        return images
    change = images - sources
    rms = change.square().mean((1, 2, 3), keepdim=True).sqrt()
    return sources + change * (10 ** (-decibels / 20) / rms).clamp(max=1)

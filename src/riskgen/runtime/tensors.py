"""Converts between 8-bit pictures (N, H, W, 3) and RGB tensors in [0, 1] (N, 3, H, W)."""

import io

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from riskgen.errors import UserError


def sent(values: Tensor, device: torch.device) -> Tensor:
    """Copy from the host without waiting, as a plain copy would, for the GPU's queued work."""
    if device.type == "cuda":
        return values.pin_memory().to(device, non_blocking=True)
    return values.to(device)


def to_tensor(pixels: np.ndarray, device: torch.device) -> Tensor:
    # The permutation leaves the memory channels-last, which convolutions prefer.
    return sent(torch.from_numpy(pixels), device).permute(0, 3, 1, 2).float() / 255


def as_saved(images: Tensor) -> Tensor:
    """Return the values that a PNG of these images would hold."""
    return (images.clamp(0, 1) * 255).round() / 255


def to_pixels(images: Tensor) -> np.ndarray:
    if not images.isfinite().all():
        # Rounded, these would become black images and count as the classifier's errors.
        raise UserError("A method produced NaN or infinite pixels. Set `precision: float32`.")
    return (images.detach().clamp(0, 1) * 255).round().byte().permute(0, 2, 3, 1).cpu().numpy()


def compressed(images: Tensor, quality: int) -> Tensor:
    """Return the values that JPEG files of these images would hold."""
    pictures = []
    for pixels in to_pixels(images):
        Image.fromarray(pixels).save(buffer := io.BytesIO(), "JPEG", quality=quality)
        pictures.append(np.asarray(Image.open(buffer)))
    return to_tensor(np.stack(pictures), images.device)


def per_image(values: Tensor) -> Tensor:
    """Shape one value per image so that it broadcasts over a batch."""
    return values.view(-1, 1, 1, 1)

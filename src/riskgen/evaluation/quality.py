"""How far each image lies from its source."""

import torch
from torch import Tensor


def distortion(images: Tensor, sources: Tensor) -> dict[str, Tensor]:
    from torchmetrics.functional.image import structural_similarity_index_measure as ssim

    # In whole grey levels, so that a bound of 8/255 is reported as exactly that.
    levels = ((images - sources) * 255).round().flatten(1).cpu().double()
    similarity = ssim(images, sources, data_range=1.0, reduction="none")
    assert isinstance(similarity, Tensor)
    return {
        "psnr": 10 * torch.log10(255**2 / levels.square().mean(1)),
        "ssim": similarity.cpu(),
        "linf": levels.abs().amax(1) / 255,
    }

"""What can be measured of a photograph without knowing what it shows."""

import torch
import torch.nn.functional as F
from torch import Tensor

from riskgen.models.classifier import LUMA

CELLS, MOST_OF_THE_DETAIL = 12, 0.8
# Two grey levels, so that ratios stay finite for a black or flat image.
LEAST = 2 / 255


def attributes(images: Tensor) -> dict[str, Tensor]:
    """Measure each image's attributes, such as its brightness and saturation.

    Each but brightness is a ratio, so that a dark image does not also count as flat or soft.
    """
    grey = (images * images.new_tensor(LUMA).view(1, 3, 1, 1)).sum(1, keepdim=True)
    brightness = grey.mean((1, 2, 3))
    level, fine = brightness + LEAST, _detail(grey)
    # At 32 px or so, where a file's own noise no longer passes for detail.
    coarse = _detail(F.avg_pool2d(grey, max(1, min(grey.shape[2:]) // 32)))
    spread = grey.std((1, 2, 3))
    cells = F.adaptive_avg_pool2d(fine.square(), CELLS).flatten(1).sort(descending=True).values
    needed = cells.cumsum(1) < MOST_OF_THE_DETAIL * cells.sum(1, keepdim=True)
    return {
        "brightness": brightness,
        "contrast": spread / level,
        "sharpness": coarse.square().mean((1, 2, 3)).sqrt() / spread.clamp_min(LEAST / 100),
        "saturation": (images.amax(1) - images.amin(1)).mean((1, 2)) / level,
        "warmth": (images[:, 0] - images[:, 2]).mean((1, 2)) / level,
        "extent": needed.to(torch.float32).mean(1),
    }


def _detail(grey: Tensor) -> Tensor:
    return (grey - F.avg_pool2d(grey, 3, 1, 1, count_include_pad=False)).abs()

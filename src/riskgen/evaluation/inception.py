"""clean-fid's Inception features, from a local copy of its weights."""

from pathlib import Path

import numpy as np
import torch
from cleanfid.inception_torchscript import InceptionV3W
from cleanfid.resize import build_resizer
from PIL import Image
from torch import Tensor

from riskgen.errors import UserError

SIZE = (299, 299)


class Inception:
    def __init__(self, folder: Path, device: torch.device) -> None:
        folder = folder.parent if folder.is_file() else folder
        try:
            self._network = InceptionV3W(str(folder), download=False, resize_inside=False).to(
                device
            )
        except (RuntimeError, ValueError) as error:
            raise UserError(f"{folder} has no usable Inception weights: {error}") from None
        self._resize = build_resizer("clean")

    def view(self, image: Image.Image) -> np.ndarray:
        """Floats from 0 to 255: clean-fid does not round after resizing."""
        return self._resize(np.asarray(image))

    def __call__(self, images: Tensor) -> Tensor:
        return self._network((images * 255).contiguous())

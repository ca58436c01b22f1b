"""clean-fid's Inception features, from a local copy of its weights."""

from pathlib import Path

import numpy as np
import torch
from cleanfid.resize import build_resizer
from PIL import Image
from torch import Tensor

from riskgen.errors import UserError
from riskgen.models.torchscript import load_torchscript
from riskgen.study.config import INCEPTION_FILE

SIZE = (299, 299)


class Inception:
    def __init__(self, path: Path, device: torch.device) -> None:
        file = path if path.is_file() else path / INCEPTION_FILE
        try:  # the weights exist only as TorchScript
            self._layers = load_torchscript(file, device).eval().layers
        except (RuntimeError, ValueError) as error:
            raise UserError(f"{path} has no usable Inception weights: {error}") from None
        self._resize = build_resizer("clean")

    def view(self, image: Image.Image) -> np.ndarray:
        """Return floats from 0 to 255, since clean-fid does not round after resizing."""
        return self._resize(np.asarray(image))

    def __call__(self, images: Tensor) -> Tensor:
        return self._layers.forward((images.contiguous() * 255 - 128) / 128).flatten(1)

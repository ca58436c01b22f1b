"""Tiny copies of pictures, for telling whether one repeats another."""

from pathlib import Path

import numpy as np
from PIL import Image

SIDE = 12
VALUES = 3 * SIDE * SIDE
FILE = "thumbnails.bin"


def thumbnail(image: Image.Image) -> np.ndarray:
    """Return a thumbnail of the central square, which is what generators see of a real image."""
    side = min(image.size)
    left, top = (image.width - side) // 2, (image.height - side) // 2
    square = (left, top, left + side, top + side)
    small = image.resize((SIDE, SIDE), Image.Resampling.BILINEAR, square, reducing_gap=3)
    return np.asarray(small).ravel()


def real_thumbnails(folder: Path) -> np.ndarray:
    """Return an indexed dataset's thumbnails, in the order of its `thumbnail` column.

    They stay on disk until used.
    """
    return np.memmap(folder / FILE, np.uint8, "r").reshape(-1, VALUES)

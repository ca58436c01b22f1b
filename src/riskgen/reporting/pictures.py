"""Small pictures that live inside the report."""

import base64
import io
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image, ImageOps

from riskgen.data.dataset import Images

SIDE = 128


def embedded(image: Image.Image) -> str:
    """Exact where the picture is small enough to show whole."""
    small = max(image.size) <= SIDE
    buffer = io.BytesIO()
    shown = image if small else ImageOps.contain(image, (SIDE, SIDE))
    shown.save(buffer, "WEBP", lossless=small, quality=80, method=1)
    return data_url(buffer.getvalue(), "webp")


def embedded_file(file: str | Path) -> str:
    with Image.open(file) as image:
        return embedded(image)


def embedded_rows(rows: pd.DataFrame) -> list[str]:
    """Of a dataset's images, which may lie inside an archive."""
    images = Images(rows)
    return [embedded(Image.fromarray(images[[at]][0])) for at in range(len(images))]


def data_url(content: bytes, kind: str) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"


def difference(source: np.ndarray, result: np.ndarray) -> Image.Image:
    """Grey where nothing changed, and stretched so that the largest change is black or white."""
    change = result.astype(float) - source
    return Image.fromarray((128 + 127 * change / max(1, np.abs(change).max())).astype(np.uint8))


def with_heat(pixels: np.ndarray, heat: np.ndarray) -> Image.Image:
    levels = Image.fromarray((255 * heat).astype(np.uint8))
    coloured = ImageOps.colorize(levels, "#000020", "#ffff60", mid="#d03030")
    return Image.blend(Image.fromarray(pixels), coloured, 0.55)

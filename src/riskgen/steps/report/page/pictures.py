"""The small pictures that live inside the page."""

import base64
import io
from typing import NamedTuple

import numpy as np
import pandas as pd
from PIL import Image

from riskgen.data.loader import Images

EXACT_SIDE = 64  # up to this, an image that needs a close look keeps every pixel
CLOSE_SIDE, ALTERED_SIDE, GLANCE_SIDE = 256, 160, 96


class Pictures(NamedTuple):
    """These are an image, its source and their difference, as WebP.

    An image that was made from no other has only the first.
    """

    picture: bytes
    source: bytes = b""
    difference: bytes = b""


class Photographer:
    """A photographer makes the pictures of some table rows."""

    def __init__(self, rows: pd.DataFrame) -> None:
        altered = "source_file" in rows and rows["source_file"].ne("").all()
        self._images = Images(rows, at_least=CLOSE_SIDE)
        self._sources = Images(pd.DataFrame({"file": rows["source_file"]})) if altered else None

    def pictures(self, position: int, close: bool) -> Pictures:
        """Return one row's pictures.

        `close` says that the reader is likely to study the image, not just glance at it.
        """
        image = Image.fromarray(self._images[[position]][0])
        if self._sources is None:
            return Pictures(_webp(image, CLOSE_SIDE if close else GLANCE_SIDE, close))
        source = Image.fromarray(self._sources[[position]][0])
        side = ALTERED_SIDE if close else GLANCE_SIDE
        return Pictures(
            _webp(image, side, close),
            _webp(source, side, close),
            _webp(_difference(source, image), GLANCE_SIDE, exact=False, quality=35),
        )


def as_text(content: bytes) -> str:
    return base64.b64encode(content).decode()


def heat_text(heat: np.ndarray) -> str:
    """Encode a map from 0 to 1 as bytes in text: its width, then its rows."""
    return as_text(bytes([heat.shape[1]]) + (255 * heat).round().astype(np.uint8).tobytes())


def _difference(source: Image.Image, result: Image.Image) -> Image.Image:
    """Draw the change from the source to the result.

    It is grey where nothing changed, and stretched so that the largest change is black or white.

    It is taken before any compression, and sampled, since averaging would erase fine noise.
    """
    change = np.asarray(result, float) - np.asarray(source.resize(result.size))
    image = Image.fromarray((128 + 127 * change / max(1, np.abs(change).max())).astype(np.uint8))
    image.thumbnail((GLANCE_SIDE, GLANCE_SIDE), Image.Resampling.NEAREST, reducing_gap=None)
    return image


def _webp(image: Image.Image, side: int, exact: bool, quality: int = 60) -> bytes:
    lossless, buffer = exact and max(image.size) <= EXACT_SIDE, io.BytesIO()
    (small := image.copy()).thumbnail((side, side))
    small.save(buffer, "WEBP", lossless=lossless, quality=quality, method=1 if lossless else 3)
    return buffer.getvalue()

"""Reading image files as people have them, and writing ours."""

import io
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from riskgen.data.view import Interpolation as Interpolation
from riskgen.data.view import View as View
from riskgen.errors import UserError
from riskgen.runtime.files import atomic

MAX_PIXELS = 256_000_000
# Pillow warns at its limit and refuses at twice that; `decode` refuses at ours.
Image.MAX_IMAGE_PIXELS = MAX_PIXELS


def decode(data: bytes, name: str) -> Image.Image:
    """Upright 8-bit RGB, decoded by content whatever the file's extension says."""
    too_large = f"{name} has more than {MAX_PIXELS // 10**6} megapixels. Scale it down."
    try:
        opened = Image.open(io.BytesIO(data))
        if opened.width * opened.height > MAX_PIXELS:
            raise UserError(too_large)
        return to_rgb(ImageOps.exif_transpose(opened))
    except Image.DecompressionBombError:
        raise UserError(too_large) from None
    except UnidentifiedImageError:
        cause = "its format is not one that Pillow reads" if data else "the file is empty"
    except (OSError, SyntaxError, ValueError) as error:
        cause = str(error)
    raise UserError(f"{name} is not a readable image: {cause}.")


def to_rgb(image: Image.Image) -> Image.Image:
    if image.mode.startswith("I") or image.mode == "F":
        # Pillow's own conversion clips deep greys at 255 instead of scaling them.
        white = 1.0 if image.mode == "F" else 65535.0
        grey = np.asarray(image, np.float32) / white
        if grey.min() < 0 or grey.max() > 1:
            raise ValueError(f"its grey values lie outside 0 to {white:g}")
        image = Image.fromarray((grey * 255).round().astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("RGB")


def encode_png(pixels: np.ndarray) -> bytes:
    buffer = io.BytesIO()
    Image.fromarray(pixels).save(buffer, "PNG", compress_level=1)
    return buffer.getvalue()


def save_png(pixels: np.ndarray, destination: Path) -> None:
    if destination.suffix != ".png":
        raise UserError(f"{destination}: only PNG keeps the pixels that make an image fail.")
    with atomic(destination) as draft:
        draft.write_bytes(encode_png(pixels))

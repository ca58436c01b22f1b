"""Reads image files as people have them, and writes PNG files."""

import io
import re
import sys
from pathlib import Path
from typing import BinaryIO

import numpy as np
from pi_heif import register_heif_opener
from PIL import ExifTags, Image, ImageFile, ImageOps, UnidentifiedImageError

from riskgen.data.view import Exif
from riskgen.data.view import View as View
from riskgen.errors import UserError
from riskgen.runtime.files import atomic

MAX_PIXELS = 256_000_000
# Pillow warns at its limit and refuses at twice that; `decode` refuses at ours.
Image.MAX_IMAGE_PIXELS = MAX_PIXELS
register_heif_opener()

FULL_WHITE = 65535
# Pillow keeps the high byte of 16-bit colour. Told the other byte order, it keeps the low one.
OTHER_ORDER = {"B": "L", "L": "B", "N": "B" if sys.byteorder == "little" else "L"}


def decode(
    data: bytes,
    name: str,
    white: int = FULL_WHITE,
    at_least: int | None = None,
    exif: Exif = "apply",
) -> Image.Image:
    """Decode a picture to 8-bit RGB, by its content whatever the file's extension says.

    `white` is the value that stands for white in a 16-bit file. With `at_least`, a JPEG may come
    smaller, down to that many pixels a side, which is quicker. The picture is turned upright
    unless `exif` is "ignore".
    """
    return eight_bit(as_stored(data, name, at_least, exif), white)


def as_stored(
    data: bytes, name: str, at_least: int | None = None, exif: Exif = "apply"
) -> Image.Image | np.ndarray:
    """Decode a picture to an RGB image, or to the values of a 16-bit file."""
    too_large = f"{name} has more than {MAX_PIXELS // 10**6} megapixels. Scale it down."
    try:
        opened = Image.open(io.BytesIO(data))
        if opened.width * opened.height > MAX_PIXELS:
            raise UserError(too_large)
        if at_least:
            opened.draft(None, (at_least, at_least))
        low_bytes, image = _low_bytes(opened, data, exif), _oriented(opened, exif)
        if low_bytes is not None and _is_opaque(image):
            return (np.asarray(image, np.uint16) << 8 | low_bytes)[..., :3]
        if image.mode.startswith("I"):
            return _within(image, FULL_WHITE).astype(np.uint16)
        return _rgb(image)
    except Image.DecompressionBombError:
        raise UserError(too_large) from None
    except UnidentifiedImageError:
        cause = "its format is not one that Pillow reads" if data else "the file is empty"
    except (OSError, SyntaxError, ValueError, EOFError, RuntimeError) as error:
        cause = " ".join(str(error).split())
    raise UserError(f"{name} is not a readable image: {cause}.")


def eight_bit(stored: Image.Image | np.ndarray, white: int) -> Image.Image:
    if isinstance(stored, Image.Image):
        return stored
    # Pillow's own conversion clips deep greys at 255 instead of scaling them.
    levels = (np.minimum(stored, white).astype(np.float32) / white * 255).round()
    return Image.fromarray(levels.astype(np.uint8)).convert("RGB")


def is_turned_by_exif(stream: BinaryIO) -> bool:
    """Tell from a file's header whether code that ignores EXIF gets other pixels from it."""
    try:
        opened = Image.open(stream)
        # Pillow turns a TIFF unasked, and PNG's own `getexif` would decode the whole picture.
        tags = {} if opened.format == "TIFF" else Image.Image.getexif(opened)
    except (OSError, SyntaxError, ValueError):
        return False  # decoding it will name the fault
    return tags.get(ExifTags.Base.Orientation) in range(2, 9)


def _oriented(opened: ImageFile.ImageFile, exif: Exif) -> Image.Image:
    opened.load()
    return ImageOps.exif_transpose(opened) if exif == "apply" else opened


def _low_bytes(opened: ImageFile.ImageFile, data: bytes, exif: Exif) -> np.ndarray | None:
    """Return the low bytes of a 16-bit colour image, which must not be loaded yet."""
    tiles = []
    for tile in opened.tile:
        layout, *rest = tile.args if isinstance(tile.args, tuple) and tile.args else (tile.args,)
        if not (deep := re.fullmatch(r"(RGBA?;16)([BLN])", str(layout))):
            return None
        swapped = deep[1] + OTHER_ORDER[deep[2]]
        tiles.append(tile._replace(args=(swapped, *rest) if rest else swapped))
    if not tiles:
        return None
    again = Image.open(io.BytesIO(data))
    again.tile = tiles
    return np.asarray(_oriented(again, exif))


def _is_opaque(image: Image.Image) -> bool:
    return image.mode != "RGBA" or image.getchannel("A").getextrema()[0] == 255


def _within(image: Image.Image, most: int) -> np.ndarray:
    values = np.asarray(image)
    if not 0 <= values.min() <= values.max() <= most:
        raise ValueError(f"its grey values lie outside 0 to {most}")
    return values


def _rgb(image: Image.Image) -> Image.Image:
    if image.mode == "F":
        image = Image.fromarray((_within(image, 1) * 255).round().astype(np.uint8))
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

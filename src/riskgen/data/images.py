"""Reading image files as people have them, and writing ours."""

import io
from pathlib import Path
from typing import Literal

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError
from pydantic import BaseModel

from riskgen.errors import UserError
from riskgen.runtime.files import atomic

MAX_PIXELS = 256_000_000
# Pillow warns at its limit and refuses at twice that; `decode` refuses at ours.
Image.MAX_IMAGE_PIXELS = MAX_PIXELS

LONGEST_STRIP = 16
Interpolation = Literal["bilinear", "bicubic"]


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


class View(BaseModel, frozen=True):
    """How a model frames a picture: scale the short side and crop the centre, or squash."""

    size: tuple[int, int]
    short_side: int | None = None
    interpolation: Interpolation = "bilinear"
    # transformers scales tensors, not Pillow images, and rounds its crop's corner down. The
    # difference is enough to flip a close prediction.
    on_tensors: bool = False

    def frame(self, height: int, width: int) -> tuple[int, int, int, int]:
        """Height and width after scaling, then the crop's top and left."""
        if self.short_side is None:
            return *self.size, 0, 0
        short = min(height, width)
        scaled_height = max(int(self.short_side * height / short), self.size[0])
        scaled_width = max(int(self.short_side * width / short), self.size[1])
        whole = int if self.on_tensors else round
        top, left = (scaled_height - self.size[0]) / 2, (scaled_width - self.size[1]) / 2
        return scaled_height, scaled_width, whole(top), whole(left)

    def __call__(self, image: Image.Image) -> np.ndarray:
        if self.short_side and max(image.size) > (most := LONGEST_STRIP * min(image.size)):
            # Scaling all of a strip would take gigabytes, and only its middle is kept.
            left, top = (max(0, side - most) // 2 for side in image.size)
            image = image.crop((left, top, image.width - left, image.height - top))
        height, width, top, left = self.frame(image.height, image.width)
        if self.on_tensors:
            from torchvision.transforms.v2 import InterpolationMode, functional

            mode = InterpolationMode(self.interpolation)
            tensor = functional.resize(functional.pil_to_tensor(image), [height, width], mode)
            scaled = tensor.permute(1, 2, 0).numpy()
        else:
            resampling = Image.Resampling[self.interpolation.upper()]
            scaled = np.asarray(image.resize((width, height), resampling))
        return scaled[top : top + self.size[0], left : left + self.size[1]]

"""A view is how a model turns, scales and crops a picture."""

from typing import Literal

import numpy as np
from PIL import Image
from pydantic import BaseModel

LONGEST_STRIP = 16
Interpolation = Literal["bilinear", "bicubic", "nearest"]
Exif = Literal["apply", "ignore"]


class View(BaseModel, frozen=True):
    """A view scales the short side, or squashes both sides, then crops the centre to `size`."""

    size: tuple[int, int]
    short_side: int | None = None
    squash_to: tuple[int, int] | None = None  # without it or a short side: straight to `size`
    interpolation: Interpolation = "bilinear"
    # transformers scales tensors, not Pillow images, and rounds its crop's corner down. The
    # difference is enough to flip a close prediction.
    on_tensors: bool = False
    # A picture that is scaled to less than `size` gets black borders. Otherwise it is stretched.
    pads: bool = False
    # Whether a photo is first turned as its EXIF tag says. `Images` does that, as it decodes.
    exif: Exif = "apply"

    def frame(self, height: int, width: int) -> tuple[int, int, int, int]:
        """Return the scaled height and width, and the crop's top and left (negative: a border)."""
        scaled = self.squash_to or self.size
        if self.short_side:
            short = min(height, width)
            scaled = int(self.short_side * height / short), int(self.short_side * width / short)
        if not self.pads:
            scaled = max(scaled[0], self.size[0]), max(scaled[1], self.size[1])
        margins = (scaled[0] - self.size[0]) / 2, (scaled[1] - self.size[1]) / 2
        top, left = (int(each) if self.on_tensors or each < 0 else round(each) for each in margins)
        return *scaled, top, left

    def keeps(self, height: int, width: int) -> bool:
        """Tell whether a picture of this size comes out as it went in."""
        return (height, width) == self.size and self.frame(height, width)[:2] == self.size

    @property
    def resize(self) -> int | list[int] | str:
        """Return the scaling as a study file spells it."""
        return self.short_side or list(self.squash_to or ()) or "squash"

    def __call__(self, image: Image.Image) -> np.ndarray:
        if self.short_side and max(image.size) > (most := LONGEST_STRIP * min(image.size)):
            # Scaling all of a strip would take gigabytes, and only its middle is kept.
            left, top = (max(0, side - most) // 2 for side in image.size)
            image = image.crop((left, top, image.width - left, image.height - top))
        height, width, top, left = self.frame(image.height, image.width)
        if self.on_tensors:
            from torchvision.transforms.v2 import InterpolationMode, functional

            mode = InterpolationMode(self.torch_mode)
            tensor = functional.resize(functional.pil_to_tensor(image), [height, width], mode)
            scaled = functional.to_pil_image(tensor)
        else:
            scaled = image.resize((width, height), Image.Resampling[self.interpolation.upper()])
        return np.asarray(scaled.crop((left, top, left + self.size[1], top + self.size[0])))

    @property
    def torch_mode(self) -> str:
        """Return torch's name for the interpolation. Its "nearest" is half a pixel off Pillow's."""
        return "nearest-exact" if self.interpolation == "nearest" else self.interpolation


def square(side: int) -> View:
    """Return the view in which a backbone or its encoder sees an image: its centre, this large."""
    return View(size=(side, side), short_side=side, interpolation="bicubic")

"""Reads the preprocessing that a model's library declares, and tests that ours is the same."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from fractions import Fraction
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from riskgen.data.view import Interpolation, View

IMAGENET_MEAN, IMAGENET_STD = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]
# Relative to the picture's contrast. A crop that is one pixel off gives several times this.
MOST_DISAGREEMENT = 0.02
# By Pillow's number for it. Bicubic is the closest that we have to the others.
RESAMPLING: dict[int, Interpolation] = {0: "nearest", 2: "bilinear"}


@dataclass(frozen=True)
class Declared:
    """This holds what a model's library and files say about it."""

    size: tuple[int, int] | None = None
    short_side: int | None = None  # with a size and no short side, pictures are squashed
    interpolation: Interpolation = "bilinear"
    mean: list[float] | None = None
    std: list[float] | None = None
    class_names: list[str] | None = None
    squash_to: tuple[int, int] | None = None
    crop_share: float | Fraction = 1  # of the scaled picture's short side
    on_tensors: bool = False
    bgr: bool = False
    transform: Callable[[Image.Image], Tensor] | None = None  # the library's own
    # The checkpoint's distinct sets of weights, with the one that was loaded first.
    weights_keys: tuple[str, ...] = ()
    transform_input: bool | None = None
    notes: tuple[str, ...] = ()
    # Whether each score comes with its class's name, so that their order means nothing.
    scores_by_name: bool = False

    def view(self, size: tuple[int, int] | None = None) -> View:
        """Return the declared view. At another size, the crop keeps its share of the picture."""
        assert self.size
        short_side, squash_to = self.short_side, self.squash_to
        if size and size != self.size:
            height, width = (int(side / self.crop_share) for side in size)
            short_side = short_side and min(height, width)
            squash_to = squash_to and (height, width)
        return View(
            size=size or self.size,
            short_side=short_side,
            squash_to=squash_to,
            interpolation=self.interpolation,
            on_tensors=self.on_tensors,
            pads=self.crop_share > 1,
        )

    def disagreement(self) -> float:
        """Return the relative error between the library's transform and ours on a picture."""
        if not self.transform:
            return 0.0
        picture = _test_picture(347, 251)
        theirs = self.transform(picture).numpy().transpose(1, 2, 0)
        pixels = self.view()(picture)[:, :, :: -1 if self.bgr else 1] / 255
        if pixels.shape != theirs.shape:
            return float("inf")
        error = pixels - (theirs * np.array(self.std) + np.array(self.mean))
        return float(np.sqrt(np.square(error).mean()) / pixels.std())


def _test_picture(width: int, height: int) -> Image.Image:
    coarse = np.random.default_rng(0).integers(0, 256, (24, 24, 3), np.uint8)
    return Image.fromarray(coarse).resize((width, height), Image.Resampling.BICUBIC)


def from_torchvision(preset: Any) -> Declared:
    side, short_side = preset.crop_size[0], preset.resize_size[0]
    return Declared(
        (side, side),
        short_side,
        preset.interpolation.value,
        preset.mean,
        preset.std,
        crop_share=Fraction(side, short_side),
        transform=preset,
    )


def from_timm(module: torch.nn.Module) -> Declared:
    from timm.data import create_transform, resolve_model_data_config

    config = resolve_model_data_config(module)
    (_, height, width), share = config["input_size"], config["crop_pct"]
    scaled, squashes = (int(height / share), int(width / share)), config["crop_mode"] == "squash"
    return Declared(
        (height, width),
        None if squashes else min(scaled),
        config["interpolation"],
        list(config["mean"]),
        list(config["std"]),
        squash_to=scaled if squashes and share != 1 else None,
        crop_share=share,
        transform=create_transform(**config),
    )


def from_processor(folder: Path, with_framing: bool = True) -> Declared:
    """Measure what a transformers processor does, as each reads its settings in its own way."""
    from transformers import AutoImageProcessor

    if not (folder / "preprocessor_config.json").exists():
        return Declared(on_tensors=True)
    processor = AutoImageProcessor.from_pretrained(folder)

    def transform(picture: Image.Image, **options: bool) -> Tensor:
        return processor(picture, return_tensors="pt", **options)["pixel_values"][0].float()

    black, white, red = (
        transform(Image.new("RGB", (64, 64), colour)) for colour in ("black", "white", "red")
    )
    if black.ndim != 3 or len(black) != 3:  # such as patches, or colour clusters
        return Declared(on_tensors=True)
    size = black.shape[1], black.shape[2]
    black, white, red = (each[:, size[0] // 2, size[1] // 2] for each in (black, white, red))
    std = 1 / (white - black)
    colours = Declared(
        size,
        interpolation=RESAMPLING.get(int(processor.resample), "bicubic"),
        mean=_as_written(-black * std, getattr(processor, "image_mean", None)),
        std=_as_written(std, getattr(processor, "image_std", None)),
        on_tensors=True,
        bgr=bool(red[2] != black[2]),
        transform=transform,
    )
    if not with_framing:
        return colours
    wide, tall = (
        tuple(transform(_test_picture(*sides), do_center_crop=False).shape[1:])
        for sides in [(90, 60), (60, 90)]
    )
    framings: list[dict[str, Any]] = [
        {"short_side": min(wide)} if wide != tall else {"squash_to": None if wide == size else wide}
    ]
    if share := getattr(processor, "crop_pct", None):
        # ConvNext's processor, which ResNets use too, crops even when told not to.
        framings.append({"short_side": int(size[0] / share)})
    candidates = [
        replace(colours, crop_share=Fraction(min(size), each.get("short_side", min(wide))), **each)
        for each in framings
    ]
    return min(candidates, key=Declared.disagreement)


def _as_written(measured: Tensor, written: Any) -> list[float]:
    """Prefer the settings' own numbers to the measured ones, if only rounding separates them."""
    values = measured.tolist()
    if isinstance(written, list | tuple) and np.allclose(values, written, atol=1e-5):
        return list(written)
    return [float(f"{value:.6g}") + 0.0 for value in values]

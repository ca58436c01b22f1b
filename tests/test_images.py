import io
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import CPU, picture
from PIL import Image
from torchvision.transforms import CenterCrop, InterpolationMode, Resize

from riskgen.data.images import decode, save_png
from riskgen.data.loader import Images
from riskgen.data.view import View
from riskgen.errors import UserError
from riskgen.models.classifier import framed
from riskgen.runtime.tensors import to_tensor

COLOUR = picture(0)
GREY = COLOUR.convert("L")
SIXTEEN = Image.fromarray(np.asarray(GREY).astype(np.uint16) * 257)


def saved(image, kind, **options):
    buffer = io.BytesIO()
    image.save(buffer, kind, **options)
    return buffer.getvalue()


def rotated():
    exif = Image.Exif()
    exif[0x0112] = 6
    return saved(COLOUR.transpose(Image.Transpose.ROTATE_90), "PNG", exif=exif)


@pytest.mark.parametrize(
    ("content", "clean"),
    [
        (saved(GREY, "PNG"), GREY),
        (saved(GREY.convert("LA"), "PNG"), GREY),
        (saved(GREY.convert("P"), "GIF"), GREY),
        (saved(SIXTEEN, "PNG"), GREY),
        (saved(SIXTEEN, "TIFF"), GREY),
        (saved(COLOUR.convert("RGBA"), "PNG"), COLOUR),
        (saved(COLOUR.convert("CMYK"), "TIFF"), COLOUR),
        (saved(Image.new("RGBA", (8, 8), (9, 9, 9, 0)), "PNG"), Image.new("RGB", (8, 8), "white")),
        (rotated(), COLOUR),
    ],
    ids=range(9),
)
def test_files_as_people_have_them(content, clean):
    assert (np.asarray(decode(content, "x.jpg")) == np.asarray(clean.convert("RGB"))).all()


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize("side", [17_000, 60_000])
def test_a_huge_image_is_refused_from_its_header(side):
    with pytest.raises(UserError, match="more than 256 megapixels"):
        decode(f"P6 {side} {side} 255 ".encode(), "huge.ppm")


def test_a_preview_of_a_jpeg_is_decoded_small():
    content = saved(COLOUR.resize((800, 400)), "JPEG")
    assert decode(content, "x.jpg", at_least=90).size == (200, 100)


def test_only_png_is_written():
    with pytest.raises(UserError, match="only PNG"):
        save_png(np.asarray(COLOUR), Path("x.jpg"))


@pytest.mark.parametrize("seed", range(8))
def test_framing_is_torchvisions_and_its_differentiable_twin_agrees(seed):
    width, height = np.random.default_rng(seed).integers(20, 120, 2)
    image = picture(seed).resize((width, height), Image.Resampling.BILINEAR)
    view = View(size=(28, 28), short_side=32, interpolation="bicubic")
    theirs = np.array(CenterCrop(28)(Resize(32, InterpolationMode.BICUBIC)(image)))
    assert (view(image) == theirs).all()
    twin = framed(to_tensor(np.array(image)[None], CPU.device), view).clamp(0, 1)
    assert torch.allclose(twin, to_tensor(theirs[None], CPU.device), atol=2 / 255)


@pytest.mark.parametrize(
    "view",
    [
        np.asarray,
        View(size=(28, 28)),
        View(size=(28, 28), short_side=32),
        View(size=(28, 28), short_side=20, pads=True),
        View(size=(40, 56)),
    ],
)
def test_small_images_that_the_index_keeps_decoded_read_as_their_files_do(fashion, view):
    rows = fashion.rows("test", limit=20)
    assert (rows["decoded_at"] > 0).all()
    from_files = Images(rows.drop(columns="decoded_at"), view)[range(20)]
    assert np.array_equal(Images(rows, view)[range(20)], from_files)

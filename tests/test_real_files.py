"""Masks, damaged files, deep files and patients, as real folders have them."""

import shutil
import struct
import zlib
from pathlib import Path

import numpy as np
import pandas as pd
import pillow_heif
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from helpers import index, make_files, named, picture
from PIL import Image

from riskgen.data.dataset import Dataset
from riskgen.data.images import decode, encode_png
from riskgen.data.index import build_index
from riskgen.data.loader import Images
from riskgen.data.thumbnails import real_thumbnails, thumbnail
from riskgen.errors import UserError
from riskgen.steps.jobs import Index, Needs
from riskgen.study.datasets import DatasetSpec


def save(image, name):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    image.save(name)


def notes(dataset):
    return " ".join(dataset.card.notes)


def outline(number):
    pixels = np.zeros((32, 32), np.uint8)
    pixels[number : number + 9, 4:20] = 255
    pixels[number + 9, 4:20] = np.arange(16) * 9  # a soft edge
    return Image.fromarray(pixels)


@pytest.mark.parametrize(
    ("photo", "mask"),
    [
        ("{}/{}.png", "{}/{}_mask.png"),
        ("{}/{}.png", "{}/{}_mask_1.png"),
        ("{}/img_{}.jpg", "{}/GT-{}.bmp"),
        ("{}/Imgs/{}.jpg", "{}/Imgs/{}.png"),
        ("{}/images/{}.png", "{}/masks/{}.png"),
        ("images/{}/{}.png", "masks/{}/{}.png"),
        ("{}/{}.png", "ground_truth/{}/{}_mask.png"),
    ],
)
def test_masks_are_not_photos(photo, mask):
    expected = {}
    for number, key in enumerate(["crack", "dent"] * 4):
        save(picture(number, 32), f"d/{photo.format(key, number)}")
        save(outline(number), f"d/{mask.format(key, number)}")
        expected[photo.format(key, number)] = key
    data = index(Path("d"))
    assert named(data) == expected and data.card.listed == 8
    assert "8 files are segmentation masks" in notes(data)


def test_photos_of_masks_and_drawings_are_kept():
    make_files("faces", ["mask/1.png", "mask/1_mask.png", "bare/1.png", "bare/1.bmp"])
    assert len(index(Path("faces")).table) == 4
    for number, name in enumerate(["mask/1.png", "cup/1.png", "cup/1.bmp"]):
        save(outline(7 * number), f"drawings/{name}")
    assert len(index(Path("drawings")).table) == 3


def test_the_unlabelled_folder_may_lie_among_the_labelled():
    make_files("d", ["train/a/1.png", "train/b/2.png", "test/3.png"])
    with pytest.raises(UserError, match="name that folder under `unlabelled`"):
        index(Path("d"))
    assert len(index(Path("d"), unlabelled="d/test").table) == 2


def test_unreadable_files_are_listed_at_once():
    names = [f"{key}/{n}.png" for key, size in [("a", 27), ("b", 3)] for n in range(size)]
    root = make_files("d", names)
    for name, length in [("a/1.png", 90), ("a/2.png", 0), ("b/0.png", 5)]:
        (root / name).write_bytes((root / name).read_bytes()[:length])
    data = index(root)
    assert len(data.table) == data.card.listed == 27
    assert "3 files cannot be read and are left out: a/1.png, a/2.png, b/0.png" in notes(data)
    assert "the file is empty" in Path("index/left-out.csv").read_text()
    (root / "b/1.png").write_bytes(b"")
    with pytest.raises(UserError, match=r"(?s)4 of 30 images.*a/1.*a/2.*b/0.*b/1\.png"):
        index(root)
    with pytest.raises(UserError, match="2 of 3 images of class 'b'"):
        index(root, exclude=["a/1.png", "a/2.png"])


def test_heic_photos_are_read_upright():
    upright = picture(0, 4).resize((96, 64), Image.Resampling.BICUBIC)
    (exif := Image.Exif())[0x0112] = 6
    Path("d/a").mkdir(parents=True)
    turned = upright.transpose(Image.Transpose.ROTATE_90)
    pillow_heif.from_pillow(turned).save("d/a/1.HEIC", exif=exif.tobytes(), quality=-1, chroma=444)
    pixels = Images(index(Path("d")).table)[[0]][0]
    assert np.abs(pixels.astype(int) - np.asarray(upright)).max() <= 3
    with pytest.raises(UserError, match="not a readable image"):
        decode(Path("d/a/1.HEIC").read_bytes()[:-900], "cut.heic")


def colour_png(values):
    """Pillow cannot write 16-bit colour."""
    height, width, _ = values.shape
    lines = b"".join(b"\0" + line.astype(">u2").tobytes() for line in values)
    header = struct.pack(">IIBBBBB", width, height, 16, 2, 0, 0, 0)
    chunks = [b"IHDR" + header, b"IDAT" + zlib.compress(lines), b"IEND"]
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        struct.pack(">I", len(each) - 4) + each + struct.pack(">I", zlib.crc32(each))
        for each in chunks
    )


@pytest.mark.parametrize("order", "<>")
@pytest.mark.parametrize("deflated", [False, True])
def test_16_bit_colour_in_tiff_keeps_its_low_byte(order, deflated):
    levels = np.asarray(picture(0))
    strip = (levels / 255 * 4095).round().astype(f"{order}u2").tobytes()
    strip = zlib.compress(strip) if deflated else strip
    tags = {256: 8, 257: 8, 258: 16, 259: 8 if deflated else 1, 262: 2, 273: 8, 277: 3, 278: 8}
    fields = [
        struct.pack(f"{order}HHIHH", tag, 3, 1, value, 0)
        for tag, value in (tags | {279: len(strip)}).items()
    ]
    head = (b"II" if order == "<" else b"MM") + struct.pack(f"{order}HI", 42, 8 + len(strip))
    content = head + strip + struct.pack(f"{order}H", len(fields)) + b"".join(fields) + bytes(4)
    assert (np.asarray(decode(content, "x.tif", 4095)) == levels).all()


def scans(bits, form="png", count=6):
    """Deep files, and the same pictures in 8 bits. Every second one is dark."""
    for number in range(count):
        image = picture(number) if form == "colour" else picture(number).getchannel(0)
        levels = np.asarray(image) // (1 + 7 * (number % 2))
        name = f"{'ab'[number % 2]}/{number}"
        save(Image.fromarray(levels), f"plain/{name}.png")
        values = (levels / 255 * (2**bits - 1)).round().astype(np.uint16)
        if form == "colour":
            save(image, f"deep/{name}.png")
            Path(f"deep/{name}.png").write_bytes(colour_png(values))
        else:
            save(Image.fromarray(values), f"deep/{name}.{form}")


@pytest.mark.parametrize("form", ["png", "tif", "colour"])
@pytest.mark.parametrize("bits", [8, 10, 12, 14, 16])
def test_deep_files_give_their_8_bit_twins_on_one_scale(bits, form):
    scans(bits, form)
    plain, deep = index(Path("plain")), index(Path("deep"))
    assert deep.card.sha256 == plain.card.sha256
    assert (Images(deep.table)[range(6)] == Images(plain.table)[range(6)]).all()
    small = real_thumbnails(Path("index"))[deep.table["thumbnail"]]
    assert (small == Images(plain.table, thumbnail)[range(6)]).all()
    assert (f"read as {bits}-bit data" in notes(deep)) == (bits < 16)


def test_one_hot_pixel_or_an_unlabelled_image_does_not_set_the_scale():
    scans(12, count=40)
    values = np.array(Image.open("deep/a/0.png"))
    values[0, 0] = 65535
    save(Image.fromarray(values), "deep/a/0.png")
    save(Image.fromarray(values.T * 3), "inbox/new.png")
    spec = DatasetSpec(path="deep")
    job = Index(source=Path("deep"), spec=spec, needs=Needs(), seed=0, unlabelled=Path("inbox"))
    build_index(job, Path("both"), threads=2)
    data = Dataset.load(Path("both"))
    assert {*data.table["white"], *data.unlabelled["white"]} == {4095}
    assert "cut off in a/0.png" in notes(data) and "cut off in inbox/new.png" in notes(data)
    assert set(index(Path("deep"), bits=16).table["white"]) == {65535}


def patients(seed, count=40, heading="Patient ID"):
    """Each has 1 to 6 images, mostly of one of three classes of unequal size."""
    rng = np.random.default_rng(seed)
    rows = []
    for patient in range(count):
        usual = "aaabbc"[patient % 6]
        rows += [(usual if rng.random() < 0.8 else "a", patient) for _ in range(rng.integers(1, 7))]
    table = pd.DataFrame(rows, columns=["label", heading])
    table["file"] = [f"{number}.png" for number in table.index]
    make_files("p", table["file"])
    table.to_csv("p/labels.csv", index=False)
    return table


@pytest.mark.parametrize("seed", range(3))
def test_a_patient_stays_on_one_side_and_classes_stay_balanced(seed):
    patients(seed)
    halves = index(Path("p"), Needs(fitting=True), seed)
    thirds = index(Path("p"), Needs(training=True, unseen_validation=True), seed)
    for data, shares in [(halves, [0.5, 0.5]), (thirds, [0.2, 0.6, 0.2])]:
        table = data.table
        assert table.groupby("group")[["split", "fitting"]].nunique().max().max() == 1
        assert table["group"].nunique() == 40 and "same Patient ID stay" in notes(data)
        found = pd.crosstab(table["label"], table["split"], normalize="index")
        assert np.abs(found - shares).max().max() < 0.12
    assert set(halves.validation()["id"]) == set(thirds.validation()["id"])
    loose = index(Path("p"), Needs(fitting=True), seed, group_column="none").table
    assert set(loose["group"]) == {""}


def test_a_sample_takes_many_patients():
    patients(0, count=90)
    spec, needs = DatasetSpec(path="p"), Needs(training=True)
    build_index(Index(source=Path("p"), spec=spec, needs=needs, seed=0), Path("few"), 1, sample=30)
    table = Dataset.load(Path("few")).table
    assert table.groupby("label")["group"].nunique().tolist() == [10, 10, 10]


def test_twins_of_two_patients_tear_no_group():
    table = patients(0, heading="site")
    firsts = table[table["label"] == "a"].drop_duplicates("site")["file"].tolist()
    for one, other in zip(firsts[:12:2], firsts[1:12:2], strict=True):
        Image.open(f"p/{one}").point(lambda level: level ^ 1).save(f"p/{other}")
    rows = index(Path("p"), Needs(training=True), group_column="site").table
    assert len(rows) == len(table) and rows.groupby("group")["split"].nunique().max() == 1
    twins = pd.read_csv("index/twins.csv")
    assert len(twins) == 6 and twins["split"].equals(twins["twin_split"])


def test_given_splits_that_share_patients_are_named_and_divided_further_by_patient():
    table = patients(1)
    table["split"] = np.where(table["Patient ID"] < 20, "train", "test")
    table.loc[len(table) - 1, "Patient ID"] = 0
    table.to_csv("p/labels.csv", index=False)
    data = index(Path("p"), Needs(validation=True, unseen_validation=True))
    assert "Your own splits share 1 of 40 groups (0)" in notes(data)
    assert not set(data.rows("val")["group"]) & set(data.rows("test")["group"])


def test_groups_that_cannot_be_kept_apart():
    table = patients(0)[:8].assign(**{"label": ["a", "b"] * 4, "Patient ID": [1, 1, 2, 2] * 2})
    table.to_csv("p/labels.csv", index=False)
    with pytest.raises(UserError, match="2 groups, too few to make a test split"):
        index(Path("p"), Needs(training=True))
    with pytest.raises(UserError, match="Did you mean 'Patient ID'"):
        index(Path("p"), group_column="patent id")
    shutil.rmtree("p")
    with pytest.raises(UserError, match="needs a table"):
        index(make_files("p", ["a/1.png", "b/2.png"]), group_column="patient")


def test_groups_in_parquet():
    images = [{"bytes": encode_png(np.asarray(picture(n))), "path": None} for n in range(40)]
    columns = {"image": images, "label": [0, 1] * 20, "subject_id": [n // 4 for n in range(40)]}
    pq.write_table(pa.table(columns), "d.parquet")
    table = index(Path("d.parquet"), Needs(training=True)).table
    assert table.groupby("split")["group"].nunique().to_dict() == {"test": 2, "train": 6, "val": 2}

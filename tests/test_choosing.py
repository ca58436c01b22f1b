"""A preprocessing that is clearly better stops a run, and one that only seems so does not."""

import io
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import CPU, index, picture, run_study
from PIL import Image, ImageOps

from riskgen.data.loader import Images
from riskgen.data.sampling import in_turns
from riskgen.data.view import View
from riskgen.errors import UserError
from riskgen.evaluation.preprocessing import CLEARLY_BETTER, Evidence
from riskgen.models.cards import ClassifierCard, Conventions
from riskgen.runtime.tensors import to_tensor
from riskgen.scaffold.command import write_study
from riskgen.steps.attack.sources import source_images
from riskgen.study.load import read_study_file
from riskgen.training.pictures import Pictures

OTHERS = [{"resize": each} for each in range(6)]


def finds_better(labels, units, own, others):
    rows = pd.DataFrame({"label": labels, "unit": units, "split": "train"})
    rows = in_turns(rows.reset_index(names="image"))[:512]

    def logits(changes, count):
        return (others[changes["resize"]] if changes else own)[rows["image"][:count]]

    evidence = Evidence(rows, logits, pd.Series(labels).value_counts())
    return bool(evidence.better({}, OTHERS[: len(others)], CLEARLY_BETTER))


@pytest.mark.parametrize(("units", "copies"), [(48, 1), (400, 1), (16, 25), (6, 40), (3, 60)])
def test_equally_good_preprocessings_seldom_seem_clearly_better(units, copies):
    """The images of a unit share their luck with each preprocessing."""
    random, unit = np.random.default_rng(0), np.repeat(np.arange(units), copies)
    labels, stops = unit % 3, 0
    for _ in range(60):
        shared = 2 * np.eye(3)[labels] + random.normal(size=(len(unit), 3))
        own, *others = shared + 0.7 * random.normal(size=(7, units, 3))[:, unit]
        stops += finds_better(labels, unit, own, others)
    assert stops <= 3


def test_a_loss_of_four_points_is_found():
    random, labels = np.random.default_rng(0), np.arange(512) % 3
    found, lost = 0, []
    for _ in range(20):
        true = 2.5 * np.eye(3)[labels] + random.normal(size=(512, 3))
        own = true + 0.55 * random.normal(size=(512, 3))
        lost.append((true.argmax(1) == labels).mean() - (own.argmax(1) == labels).mean())
        found += finds_better(labels, np.arange(512), own, [true])
    assert 0.03 < np.mean(lost) < 0.05 and found >= 17


@pytest.mark.parametrize(("key", "stops"), [("interpolation", False), ("resize", True)])
def test_a_slight_gain_from_sharper_resampling_stops_nothing(key, stops):
    random, labels = np.random.default_rng(0), np.arange(512) % 3
    better = 2.5 * np.eye(3)[labels] + random.normal(size=(512, 3))
    own = better + 0.55 * random.normal(size=(512, 3))
    rows = pd.DataFrame({"label": labels, "unit": np.arange(512), "split": "train"})
    evidence = Evidence(
        rows,
        lambda changes, count: (better if changes else own)[:count],
        rows["label"].value_counts(),
    )
    assert bool(evidence.better({}, [{key: "other"}], CLEARLY_BETTER)) == stops


def test_larger_logits_or_a_shift_toward_the_rare_class_are_no_better():
    random = np.random.default_rng(0)
    labels = (random.random(3000) < 0.1).astype(int)
    score = 1.5 * (labels - 0.5 + random.normal(size=3000) / 1.5**0.5)
    unbiased, own = (np.c_[np.zeros(3000), score + prior] for prior in (0, np.log(1 / 9)))
    assert not finds_better(labels, np.arange(3000), own, [unbiased])
    assert not finds_better(labels, np.arange(3000), own / 20, [own])


def test_a_gain_in_two_patients_of_twelve_is_noted_and_stops_nothing():
    Path("net.py").write_text(SIDES)
    random, rows = np.random.default_rng(0), []
    Path("d").mkdir()
    for number in range(144):
        patient, label = divmod(number, 12)
        pixels = random.integers(0, 150, (16, 16, 3), np.uint8)
        # In two patients the picture has a margin, whose top is bright. A crop removes it.
        pixels[[np.s_[:, :4], np.s_[:, -4:], np.s_[:4]][label % 3]] += 30
        if patient < 2:
            pixels[0] = 255
        Image.fromarray(pixels).save(f"d/{number}.png")
        rows.append((f"{number}.png", "abc"[label % 3], patient))
    pd.DataFrame(rows, columns=["file", "label", "patient_id"]).to_csv("d/labels.csv", index=False)
    root = run_study(study_of({"model": "python:net.py:Sides"}), rules=["predict"])
    (note,) = ClassifierCard.read(root / "classifiers/c").notes
    assert "With `resize: 18`" in note and "too few units" in note


def test_a_hash_changes_only_where_exif_is_ignored():
    view = {"size": (8, 8), "short_side": None, "interpolation": "bilinear", "on_tensors": False}
    assert Conventions(view=View(size=(8, 8))).deciding["view"] == view
    assert Conventions(view=View(size=(8, 8), exif="ignore")).deciding["view"] != view


def tagged(image, orientation, kind="PNG"):
    exif, content = Image.Exif(), io.BytesIO()
    exif[0x0112] = orientation
    image.save(content, kind, exif=exif)
    return content.getvalue()


@pytest.mark.parametrize("packed", [False, True])
def test_every_reader_gives_the_pixels_that_pillow_does(packed):
    files = [tagged(picture(each), each, "JPEG" if each % 2 else "PNG") for each in range(1, 9)]
    Path("d").mkdir()
    if packed:
        images = [{"bytes": each, "path": None} for each in files]
        pd.DataFrame({"image": images, "label": list("ab" * 4)}).to_parquet("d/test-0.parquet")
    else:
        for number, content in enumerate(files):
            Path("d", "ab"[number % 2]).mkdir(exist_ok=True)
            Path("d", "ab"[number % 2], f"{number}.png").write_bytes(content)
    data = index(Path("d"))
    rows, opened = data.table, [Image.open(io.BytesIO(each)) for each in files]
    assert sum(map(Images(rows).turned_by_exif, range(8))) == 7
    for exif, theirs in [("apply", map(ImageOps.exif_transpose, opened)), ("ignore", opened)]:
        view, expected = View(size=(8, 8), exif=exif), {each.tobytes() for each in theirs}
        enlarging = View(size=(16, 16), exif=exif)
        for read in (
            Images(rows, view)[range(8)],
            source_images(rows, data.card, enlarging)[range(8)],
            Pictures(rows, enlarging, 8, (8, 8)).read(list(range(8))).parts[0],
        ):
            assert {each.tobytes() for each in read} == expected


# Its answer is the brightest side of the picture: left, right or top.
SIDES = """
import torch
class Sides(torch.nn.Module):
    def forward(self, x):
        parts = [x[..., :3], x[..., -3:], x[..., :3, :]]
        return torch.stack([40 * each.mean((1, 2, 3)) for each in parts], 1)
"""


def sideways_photos(tagged_share):
    Path("net.py").write_text(SIDES)
    random = np.random.default_rng(0)
    for name, side in [("a", np.s_[:, :3]), ("b", np.s_[:, -3:]), ("c", np.s_[:3])]:
        for split, count in [("train", 60), ("test", 10)]:
            Path("d", split, name).mkdir(parents=True)
            for number in range(count):
                pixels = random.integers(0, 150, (16, 16, 3), np.uint8)
                pixels[side] += 60
                orientation = 6 if number < tagged_share * count else 1
                content = tagged(Image.fromarray(pixels), orientation)
                Path("d", split, name, f"{number}.png").write_bytes(content)


def study_of(classifier):
    return {
        "study": "s",
        "datasets": {"d": {"path": "d", "judge": "none"}},
        "classifiers": {"c": classifier},
        "experiments": {"e": {"targets": "c", "images": 30, "methods": ["pgd"]}},
    }


@pytest.mark.parametrize("tagged_share", [1, 0.1])
def test_a_model_for_sideways_pixels_stops_a_run_and_init_describes_it(tagged_share):
    sideways_photos(tagged_share)
    model = {"model": "python:net.py:Sides"}
    with pytest.raises(UserError, match='with:\n    exif: "ignore"\nIf'):
        run_study(study_of(model), rules=["predict"])
    meant = model | {"check_preprocessing": False, "min_accuracy": 0}
    root = run_study(study_of(meant), rules=["predict"])
    assert "`exif: ignore`" in ClassifierCard.read(root / "classifiers/c").notes[0]

    write_study({"path": "d"}, model, Path("study.yaml"))
    written = read_study_file(Path("study.yaml"))["classifiers"]["mine"]
    assert written["exif"] == "ignore"
    root = run_study(study_of(written), rules=["predict", "pick_sources"])
    answers = pd.read_parquet(root / "work/predictions/c.parquet")
    assert (answers["label"] == answers["prediction"]).all()
    exec(SIDES, names := {})
    sources = [np.asarray(Image.open(each)) for each in root.glob("sources/*.png")]
    answers = names["Sides"]()(to_tensor(np.stack(sources), CPU.device)).argmax(1)
    assert answers.bincount().equal(torch.tensor([10, 10, 10]))

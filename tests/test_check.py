"""`riskgen check` stops where a run would, and says how the data is split and what it costs."""

import re
from pathlib import Path

import pytest
from helpers import FASHION, clothes_folder, index, run_study, small_study

from riskgen.checkup import command, samples
from riskgen.checkup.command import check_study
from riskgen.data.layouts.fashion import NAMES
from riskgen.errors import UserError
from riskgen.steps.jobs import Needs
from riskgen.study.load import load_study

# It would fetch its weights when built, which no job but a download may.
ONLINE_MODEL = """
import huggingface_hub, torch

def build():
    if huggingface_hub.constants.HF_HUB_OFFLINE:
        raise ConnectionError("offline")
    return torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(3 * 28 * 28, 3))
"""


@pytest.fixture
def check(capsys):
    def printed(config, **options):
        check_study(load_study(config), [], cores=1, **options)
        return capsys.readouterr().out

    return printed


@pytest.fixture
def photos_study(fashion_run):
    weights = str(fashion_run / "classifiers/cnn/model.safetensors")
    return {
        "study": "s",
        "datasets": {"d": {"path": clothes_folder("d", 100), "judge": "builtin:judge-cnn"}},
        "classifiers": {"c": {"model": "builtin:small-cnn", "weights": weights, "classes": NAMES}},
        "experiments": {"a": {"targets": "c", "images": 20, "methods": ["pgd"]}},
    }


def test_every_stage_is_tried_and_costed_and_nothing_is_left(check, monkeypatch):
    monkeypatch.setattr(command, "TRIAL_SECONDS", 0)  # as few images as beside a slow judge
    output = check(small_study())
    for part in ("Judge of d", "Method riskydiff", "Method taigen", "Peak memory"):
        assert part in output
    stages = re.findall(r"^  ([A-Z][\w ]+): \d", output.partition("should work")[2], re.MULTILINE)
    assert {"The judge", "Making images", "Scoring", "Retraining", "The report"} <= {*stages}
    assert not list(Path().iterdir())


def damage_the_last_files(config):
    for file in sorted(Path("d").glob("*/*.png"))[-40:]:
        file.write_text("not a picture")


def put_a_late_picture_in_two_classes(config):
    config["datasets"]["d"]["duplicates"] = "stop"
    Path("d/bag/zz.png").write_bytes(Path("d/sneaker/99.png").read_bytes())


def ask_for_more_accuracy(config):
    config["classifiers"]["c"]["min_accuracy"] = 1
    Path("d/bag/zz.png").write_bytes((file := Path("d/sneaker/99.png")).read_bytes())
    file.unlink()


def name_a_judge_that_does_not_load(config):
    Path("judge.pt").write_text("no weights")
    config["datasets"]["d"]["judge"] = {"model": "builtin:judge-cnn", "weights": "judge.pt"}


def retrain_on_real_images_that_are_not_there(config):
    config["diffusion"] = {"ddpm": "builtin:fashion-ddpm"}
    config["datasets"]["d"] |= {"limit": {"train": 150}, "judge": "none"}
    retrain = {"seeds": 1, "real": 500, "keep": "all", "mixup": None, "train": {"steps": 1}}
    config["experiments"] = {
        "g": {"targets": "c", "per_category": 1, "methods": ["unguided"], "retrain": retrain}
    }


@pytest.mark.parametrize(
    "spoil",
    [
        damage_the_last_files,
        put_a_late_picture_in_two_classes,
        ask_for_more_accuracy,
        name_a_judge_that_does_not_load,
        retrain_on_real_images_that_are_not_there,
    ],
)
def test_check_stops_with_the_words_that_a_run_would(check, photos_study, spoil):
    spoil(photos_study)
    with pytest.raises(UserError) as checked:
        check(photos_study)
    with pytest.raises(UserError) as ran:
        run_study(photos_study)
    assert str(checked.value) == str(ran.value)


def test_a_model_is_tried_offline_as_its_jobs_are(check, photos_study):
    Path("m.py").write_text(ONLINE_MODEL)
    photos_study["classifiers"]["c"] = {"model": "python:m.py:build"}
    with pytest.raises((UserError, ConnectionError), match="offline"):
        check(photos_study)


def test_a_large_datasets_split_is_worked_out_from_a_sample(check, monkeypatch):
    clothes_folder("d/train", 150, ["bag", "coat"])
    for file in Path("d/train").glob("*/1??.png"):
        if file.parent.name == "coat" or file.stem < "125":
            (moved := Path("d/test", *file.parts[2:])).parent.mkdir(parents=True, exist_ok=True)
            file.rename(moved)
    spec = {"limit": {"train": 200}}
    config = {
        "study": "s",
        "datasets": {"d": {"path": "d", "judge": "none"} | spec},
        "classifiers": {"c": "builtin:small-cnn"},
    }
    counts = index(Path("d"), Needs(training=True), **spec).card.counts
    monkeypatch.setattr(samples, "MOST_READING_SECONDS", 0)
    monkeypatch.setattr(samples, "A_SAMPLE", samples.Limits(images=20))

    def split(output):
        line = re.search(r"Split: (?:about )?(.*)\.", output)[1]
        found = re.findall(r"(\d+) ([a-z ]+)", line.replace("beyond `limit`", "spare train"))
        return {name: int(count) for count, name in found}

    sampled, whole = check(config), check(config, all_files=True)
    assert "This is from 40 images" in sampled and "This is from" not in whole
    assert split(whole) == counts and split(sampled) == pytest.approx(counts, abs=5)


@pytest.mark.slow
def test_a_backbone_that_would_take_hours_is_named_with_others_to_use(check):
    methods = {"taigen": {"diffusion": "ddpm", "recipe": "paper", "t": 1000, "window": [1000, 1]}}
    config = {
        "study": "s",
        "datasets": {"d": FASHION | {"limit": {"train": 64, "val": 10}}},
        "classifiers": {"c": "builtin:small-cnn"},
        "diffusion": {"ddpm": "builtin:fashion-ddpm"},
        "experiments": {"a": {"targets": "c", "images": 4000, "methods": methods}},
    }
    assert re.search(r"Backbone ddpm would take [\d.]+ h here.*In place of this", check(config))

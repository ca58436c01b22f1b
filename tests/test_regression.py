"""`riskgen test` compares with a true baseline, and says what it could not test."""

import json
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
import yaml
from helpers import RISKGEN, riskgen, run_study, write_yaml
from PIL import Image

from riskgen import regression
from riskgen.errors import UserError

MODEL = """from torch import nn
def build():
    return nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(3, 3, bias=False))
"""
COLOURS = ["a-red", "b-green", "c-\x1b[2Jblue"]
ROOT = Path("results/s")


def save_photo(file, channel, rng):
    Path(file).parent.mkdir(parents=True, exist_ok=True)
    pixels = rng.integers(0, 200, (16, 16, 3)) + 50 * np.eye(3, dtype=int)[channel]
    Image.fromarray(pixels.astype("uint8")).save(file)


def save_weights(file, *answered):
    torch.save({"2.weight": 50 * torch.diag(torch.tensor(answered).float())}, file)


def study(path="photos"):
    Path("model.py").write_text(MODEL)
    save_weights("old.pt", 1, 1, 1)
    model = {"model": "python:model.py:build", "weights": "old.pt", "mean": [0] * 3, "std": [1] * 3}
    datasets = {"d": {"path": path, "judge": "none"}}
    return {"study": "s", "datasets": datasets, "classifiers": {"m": model}}


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    """The test split has 20 red photos, 4 green ones and no blue one."""
    folder, rng = tmp_path_factory.mktemp("regression"), np.random.default_rng(0)
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        for split, counts in [("train", [5, 5, 5]), ("test", [20, 4, 0])]:
            for channel, (name, count) in enumerate(zip(COLOURS, counts, strict=True)):
                for number in range(count):
                    save_photo(f"photos/{split}/{name}/{number}.png", channel, rng)
        riskgen("run", write_yaml(study()))
    return folder


@pytest.fixture
def finished(original, tmp_path):
    shutil.copytree(original, tmp_path, dirs_exist_ok=True)


def outcome(weights="old.pt"):
    return regression.test_weights(ROOT, Path(weights), None)


pytestmark = pytest.mark.xdist_group("regression")


def test_a_class_without_test_images_is_said_to_be_untested(finished, capsys):
    save_weights("new.pt", 1, 1, 0)
    assert outcome("new.pt") == 0
    said, findings = capsys.readouterr().out, (ROOT / "work/findings.txt").read_text("utf-8")
    assert "not tested" in said and "blue" in said and "No regression" not in said
    assert "\x1b" not in said
    assert any("Not tested" in line and "blue" in line for line in findings.splitlines())


def test_a_fall_that_cannot_be_confirmed_has_a_status_of_its_own(finished):
    save_weights("new.pt", 1, 0, 1)
    command = [RISKGEN, "test", ROOT, "--weights", "new.pt"]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 3 and "too small to confirm" in done.stdout
    save_weights("new.pt", 0, 1, 1)
    assert outcome("new.pt") == 1


def test_weights_that_took_the_old_ones_place_meet_the_old_answers(finished):
    save_weights("old.pt", 0, 1, 1)
    assert outcome() == 1


@pytest.mark.parametrize("change", ["pixels", "label", "removed"])
def test_changed_test_files_are_noticed(finished, change):
    file = Path("photos/test/a-red/7.png")
    if change == "pixels":
        save_photo(file, 1, np.random.default_rng(1))
    else:
        file.rename("photos/test/b-green/7.png" if change == "label" else "7.png")
    with pytest.raises(UserError, match=r"changed since the study ran: test/a-red/7\.png"):
        outcome()


def test_new_test_files_are_named_and_new_training_files_do_not_matter(finished, capsys):
    for split in ("train", "test"):
        save_photo(f"photos/{split}/a-red/new.png", 0, np.random.default_rng(len(split)))
    assert outcome() == 0
    said = capsys.readouterr().out
    assert "test/a-red/new.png" in said and "train/" not in said


def test_a_rerun_that_stopped_halfway_is_no_baseline(finished):
    config = yaml.safe_load(Path("study.yaml").read_text())
    config["classifiers"]["m"]["size"] = 8
    riskgen("run", write_yaml(config), ROOT / "work/classifiers/m")
    with pytest.raises(UserError, match="did not finish"):
        outcome()


def test_the_headline_leaves_out_patients_that_the_model_was_trained_on():
    rng, rows = np.random.default_rng(0), []
    for number in range(120):
        patient, label = divmod(number, 3)
        split = "train" if number < 30 else "test"
        # Half of the test patients were trained on. On every fourth of the others it is wrong.
        known, wrong = patient < 20, patient >= 20 and patient % 4 == 0
        save_photo(f"{number}.png", (label + wrong) % 3, rng)
        rows.append((f"{number}.png", "abc"[label], split, patient % 10 if known else patient))
    pd.DataFrame(rows, columns=["file", "label", "split", "patient_id"]).to_csv(
        "t.csv", index=False
    )
    root = run_study(study("t.csv"), skip=())
    found = json.loads((root / "summary.json").read_bytes())["classifiers"]["m"]
    assert (found["accuracy"], found["images"], found["units"]) == (0.75, 60, 20)
    assert found["with_related"] == {"images": 30, "accuracy": pytest.approx(75 / 90)}
    # As for 15 of 20 independent images.
    assert (found["low"], found["high"]) == pytest.approx((0.509, 0.913), abs=1e-3)
    said = (root / "work/findings.txt").read_text("utf-8")
    assert "75.0% of 60 real test images" in said and "would seem to get 83.3%" in said

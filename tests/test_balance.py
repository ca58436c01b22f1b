"""Retraining keeps the balance between classes, and teaches no label that a condition changed."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
import torch.nn.functional as F
from helpers import run_study
from PIL import Image, ImageFilter

from riskgen.data.sampling import in_turns
from riskgen.evaluation.survival import fates_of_errors, safe_severity, with_fates
from riskgen.training.balance import fitted_leaning, lifts

MODEL = """from torch import nn
def build():
    return nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(3, 2))
"""


@pytest.mark.parametrize("confidence", [0.3, 1, 4])
def test_a_leaning_toward_rare_classes_is_measured_whatever_the_models_confidence(confidence):
    torch.manual_seed(0)
    priors = torch.tensor([800, 150, 50])
    labels = priors.float().multinomial(4000, replacement=True)
    # The logits of a model that was trained with balanced class weights.
    logits = 2 * (2 * F.one_hot(labels) + torch.randn(4000, 3))
    rarity = priors.log().mean() - priors.log()
    found = fitted_leaning(confidence * logits, labels, priors)
    assert found.tolist() == pytest.approx(rarity.tolist(), abs=0.15)
    assert fitted_leaning(confidence * (logits - rarity), labels, priors).abs().max() < 0.15


@pytest.mark.parametrize("seed", range(3))
def test_a_better_model_is_lifted_until_no_class_loses_and_only_then(seed):
    torch.manual_seed(seed)
    labels = torch.arange(3000) % 5
    before, better = (skill * F.one_hot(labels) + torch.randn(3000, 5) for skill in (1.5, 2.5))
    assert not lifts(before, better, labels).any()
    tilted = better - torch.tensor([3, 0, 0, 1.5, 0])
    old, new = (
        labels[logits.argmax(1) == labels].bincount()
        for logits in (before, tilted + lifts(before, tilted, labels))
    )
    assert (new > old).all()


def test_a_model_that_was_made_to_miss_few_defects_still_misses_few():
    """One image in ten is a defect, and a little redder. The model splits the two halfway."""
    rng = np.random.default_rng(0)
    for number in range(800):
        split, defect = ["train", "test"][number % 2], number % 20 < 2
        colour = [128 + 20 * rng.normal(1.5 * defect), 128, 128]
        (folder := Path("photos", split, "ng" if defect else "ok")).mkdir(
            parents=True, exist_ok=True
        )
        pixels = (colour + rng.integers(-40, 40, (12, 12, 3))).clip(0, 255).astype("uint8")
        Image.fromarray(pixels).save(folder / f"{number}.png")
    Path("model.py").write_text(MODEL)
    weight = torch.tensor([[5.0, -2.5, -2.5], [-5, 2.5, 2.5]])
    torch.save({"2.weight": weight, "2.bias": torch.tensor([-0.3, 0.3])}, "net.pt")
    model = {"model": "python:model.py:build", "weights": "net.pt", "mean": [0] * 3, "std": [1] * 3}
    methods = {"conditions": {"conditions": "noise", "severity": 1}}
    retrain = {"trivialaugment": False, "train": {"lr": 0.02}}
    config = {
        "study": "s",
        "datasets": {"d": {"path": "photos", "judge": "none"}},
        "classifiers": {"m": model},
        "experiments": {"e": {"targets": "m", "images": 8, "methods": methods, "retrain": retrain}},
    }
    root = run_study(config, rules=["summary", "collect_conditions"])
    found = json.loads((root / "summary.json").read_bytes())["classifiers"]["m"]["best_retrained"]
    defects = found["by_class"]["ng"]
    assert defects["before"] > 25 and abs(defects["after"] - defects["before"]) <= 4
    assert pd.read_csv(root / "conditions.csv").groupby("class")["images"].max().tolist() == [4, 4]


def test_classes_and_their_units_take_turns():
    rows = pd.DataFrame({"label": [0] * 8 + [1] * 4, "unit": list("aaaabbbcxxxy")})
    assert "".join(in_turns(rows)["unit"][:5]) == "axbyc"


def survival(*classes):
    """Each class has its images kept and changed at three severities, of 8 that were judged."""
    rows = [
        ("c", severity, label, 8, kept, changed, [9] * bool(changed))
        for label, own in enumerate(classes)
        for severity, (kept, changed) in enumerate(own, 1)
    ]
    columns = ["condition", "severity", "label", "judged", "kept", "changed", "becomes"]
    return with_fates(pd.DataFrame(rows, columns=columns))


def fates(table, label, prediction):
    errors = {"condition": "c", "severity": [1, 2, 3], "label": label, "prediction": prediction}
    return fates_of_errors(pd.DataFrame(errors), table).tolist()


def test_one_class_is_not_outvoted_and_a_lost_judge_excuses_nothing():
    steady = [(8, 0)] * 3
    lost = survival(*[steady] * 5, [(8, 0), (7, 0), (1, 0)])
    assert fates(lost, 5, 0) == ["survives", "survives", "cannot tell"]
    assert safe_severity(lost, "c", 3) == 2 and safe_severity(survival(steady), "c", 3) == 3

    changed = survival(*[steady] * 5, [(8, 0), (6, 2), (1, 6)])
    assert fates(changed, 5, 9) == ["changed"] * 3 and "changed" not in fates(changed, 5, 0)
    assert safe_severity(changed, "c", 3) == 0


def test_a_fooled_judge_excuses_nothing_where_no_measure_parts_the_classes():
    """Framing cuts clothes so that a judge takes them for others, but a dress stays a dress."""
    config = {
        "study": "s",
        "diagnose": False,
        "datasets": {"d": {"path": "builtin:fashion", "categories": ["dress", "trousers", "coat"]}},
        "classifiers": {"m": {"model": "builtin:small-cnn", "train": {"steps": 40}}},
        "experiments": {
            "e": {
                "targets": "m",
                "images": 36,
                "methods": {"conditions": {"conditions": "framing"}},
            }
        },
    }
    root = run_study(config, rules=["sweep"])
    swept = pd.read_parquet(next(root.glob("work/sweeps/*/survival.parquet")))
    assert (swept["kept"] < swept["judged"] / 2).any() and "changed" not in set(swept["fate"])


def test_a_model_is_not_blamed_for_calling_a_defocused_photo_blurred(shared_data):
    for split, count in [("train", 24), ("test", 16)]:
        files = sorted((shared_data / "scenes/labelled" / split / "buildings").iterdir())
        for number, file in enumerate(files[:count]):
            name, image = ["blurred", "good"][number % 2], Image.open(file).resize((64, 64))
            (folder := Path("photos", split, name)).mkdir(parents=True, exist_ok=True)
            image.filter(ImageFilter.GaussianBlur(1.5 * (name == "blurred"))).save(
                folder / f"{number}.png"
            )
    Path("model.py").write_text(
        "import torch\n"
        "class Net(torch.nn.Linear):\n"
        "    def forward(self, x):\n"
        "        return super().forward(x.diff(2).abs().mean((1, 2, 3))[:, None])\n"
        "def build():\n"
        "    return Net(1, 2)\n"
    )
    torch.save({"weight": torch.tensor([[-99.0], [99]]), "bias": torch.tensor([3, -3.0])}, "net.pt")
    model = {"model": "python:model.py:build", "weights": "net.pt", "mean": [0] * 3, "std": [1] * 3}
    methods = {"conditions": {"conditions": ["defocus", "occlusion"]}}
    config = {
        "study": "s",
        "datasets": {"d": {"path": "photos", "judge": "probe:facebook/dinov2-small"}},
        "classifiers": {"m": model},
        "experiments": {"e": {"targets": "m", "images": 16, "methods": methods}},
    }
    root = run_study(config, skip=("figure",))
    table = pd.read_csv(root / "conditions.csv").query("severity == 5")
    cells = table.set_index(["condition", "class"])
    assert cells.loc[("defocus", "good"), "error"] == 1
    assert cells["label_fate"]["defocus"].tolist() == ["changed", "survives", "changed"]
    said = (root / "work/findings.txt").read_text("utf-8")
    assert "alters the class: defocus (good)" in said and said.count("defocus") == 1
    swept = pd.read_parquet(next(root.glob("work/sweeps/*/survival.parquet")))
    assert safe_severity(swept, "defocus", 5) == 0 < safe_severity(swept, "occlusion", 5)

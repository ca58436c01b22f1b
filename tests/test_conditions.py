"""`conditions`, retraining on them, and `riskgen test`."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import CPU, make_batch, riskgen, run_study, samples, write_yaml
from PIL import Image
from safetensors.torch import load_file, save_file

from riskgen.data.dataset import Dataset
from riskgen.errors import UserError
from riskgen.methods.conditions import conditions, under
from riskgen.models.classifier import Classifier
from riskgen.planning.plan import make_plan
from riskgen.steps.report.recommendation import Retrained, UnderConditions
from riskgen.study.conditions import CONDITIONS, Conditions
from riskgen.study.load import load_study

OWN = """
def blank(image, strength, random):
    return image * (strength < 0.7)
"""


def study(weights, methods, **experiment):
    return {
        "study": "s",
        "datasets": {
            "d": {"path": "builtin:fashion", "limit": {"train": 600, "val": 50, "test": 300}}
        },
        "classifiers": {"c": {"model": "builtin:small-cnn", "weights": str(weights)}},
        "experiments": {"e": {"targets": "c", "images": 20, "methods": methods} | experiment},
    }


@pytest.fixture
def weights(fashion_run):
    return fashion_run / "classifiers/cnn/model.safetensors"


@pytest.mark.parametrize("name", CONDITIONS)
def test_each_condition_grows_with_severity_and_ignores_its_batch(name):
    blots = torch.rand(3, 3, 3, 4, generator=torch.Generator().manual_seed(0))
    images = torch.nn.functional.interpolate(blots, (47, 64), mode="bicubic").clamp(0, 1)
    made = [under(images, name, severity, [1, 2, 3]) for severity in (1, 3, 5)]
    gaps = [float((each - images).abs().mean()) for each in made]
    assert 0 < gaps[0] < gaps[1] < gaps[2]
    assert made[2].min() >= 0 and made[2].max() <= 1
    assert under(images[2:], name, 3, [3]).equal(made[1][2:])
    assert under(images[:, :, :6, :6], name, 5, [1, 2, 3]).isfinite().all()


def test_the_search_returns_the_mildest_change_that_breaks_each_image(models, clothes):
    batch, settings = (
        make_batch(*clothes),
        Conditions(conditions=["noise", "tilt", "Low resolution"]),
    )
    with torch.no_grad():
        made = conditions(batch, models, settings)
        tried = [
            [batch.inputs],
            *(
                [under(batch.inputs, name, level, batch.noise.seeds) for name in settings.names]
                for level in range(1, 6)
            ),
        ]
        wrong = torch.stack(
            [
                sum(models.classifier(x).argmax(1) != batch.labels for x in each) > 0
                for each in tried
            ]
        )
        assert (models.classifier(made).argmax(1) != batch.labels).equal(wrong.any(0))
    broken = wrong.any(0)
    severities = torch.tensor([note["severity"] for note in batch.notes])
    assert severities[broken].equal(wrong.int().argmax(0)[broken]) and severities[broken].any()


def test_the_judge_says_where_a_condition_of_your_own_spoils_the_label(weights):
    Path("mine.py").write_text(OWN)
    row = {"conditions": ["light"], "add": "python:mine.py:blank"}
    root = run_study(study(weights, {"conditions": row}))
    table = pd.read_csv(root / "conditions.csv").query("condition == 'blank'")
    whole = table[table["class"].isna()].set_index("severity")
    assert whole["label_survives"][1:].tolist() == [True, True, True, False, False]
    assert whole["label_fate"][3:].tolist() == ["survives", "cannot tell", "cannot tell"]
    assert whole["errors"][0] == whole["errors"][3] < 10 < whole["errors"][4]
    assert table.dropna(subset="class").groupby("severity")["errors"].sum().equals(whole["errors"])
    rows = samples(root)
    assert not rows.query("condition == 'blank' and prediction != label")["verified"].all()

    breaks = pd.read_parquet(next(root.glob("work/sweeps/*/breaks.parquet")))
    pixels = torch.from_numpy(np.stack([Image.open(file) for file in breaks["file"]]))
    target = Classifier.load(root / "work/classifiers/c", CPU)
    assert target(pixels.permute(0, 3, 1, 2) / 255).argmax(1).tolist() == [*breaks["prediction"]]


def test_an_unknown_condition_is_named():
    with pytest.raises(UserError, match=r"unknown condition 'defokus'.*defocus"):
        load_study(study("w.pt", {"conditions": {"conditions": ["defokus"]}}))


def test_retraining_on_an_attack_alters_only_training_images(weights):
    config = study(weights, {"pgd": {"eps": "8/255"}}, retrain={"train": {"steps": 2}})
    root = run_study(config)
    runs = pd.read_csv(root / "retraining.csv").set_index("augmentation")
    assert [*runs.index] == ["untouched", "trivialaugment", "pgd"]
    added = pd.read_csv((root / runs["weights"]["pgd"]).with_name("added.csv"))["file"]
    rows = samples(root)
    sources = rows[rows["file"].map(lambda file: str(root / file)).isin(added)]["source_id"]
    splits = Dataset.load(root / "work/data/d").table.set_index("id")["split"]
    assert len(sources) == len(added) > 10 and set(splits[sources]) == {"train"}
    assert set(splits[rows.query("method == 'pgd'")["source_id"]]) == {"test"}


def test_small_files_are_searched_trained_on_and_tested_under_conditions_at_their_own_size(weights):
    Path("mine.py").write_text(
        "def noted(image, strength, random):\n"
        "    with open('sides', 'a') as sides:\n"
        "        print(image.shape[1], file=sides)\n"
        "    return image\n"
    )
    row = {"conditions": ["light"], "add": "python:mine.py:noted"}
    retrain = {"trivialaugment": False, "train": {"steps": 4}}
    config = study(weights, {"conditions": row}, retrain=retrain)
    config["datasets"]["d"]["judge"] = "none"
    config["classifiers"]["c"] |= {"size": 56, "min_accuracy": 0}
    run_study(config, rules=["collect_retraining"])
    sides = Path("sides").read_text().split()
    searched, tested = 20 * 5, 2 * 300
    assert set(sides) == {"28"} and len(sides) > searched + tested + 40


@pytest.mark.parametrize(
    ("clean", "hardier", "wins"),
    [
        ((0.03, 0.01), -0.1, True),
        ((0.01, -0.01), 0.02, True),
        ((-0.005, -0.02), 0.2, False),
        ((0.01, -0.01), -0.01, False),
    ],
)
def test_weights_win_on_clean_images_or_under_conditions_at_no_cost(clean, hardier, wins):
    under_them = UnderConditions(before=0, after=0, gain=0, low=hardier, high=1)
    run = Retrained(
        augmentation="a", gain=clean[0], low=clean[1], high=1, under_conditions=under_them
    )
    assert run.wins == wins


def test_recommended_weights_pass_riskgen_test_and_harmed_ones_fail():
    # It has seen so few images that retraining helps on clean ones too, and not by chance.
    weak = {"c": {"model": "builtin:small-cnn", "train": {"steps": 40}}}
    first = study("", {}) | {"study": "first", "classifiers": weak, "experiments": {}}
    first["datasets"]["d"]["limit"]["train"] = 50
    weights = run_study(first, rules=["train_classifier"]) / "classifiers/c/model.safetensors"
    row = {"conditions": ["noise", "contrast", "light"]}
    retrain = {"trivialaugment": False, "train": {"lr": 0.02, "epochs": 8}}
    root = run_study(config := study(weights, {"conditions": row}, retrain=retrain))
    summary = json.loads((root / "summary.json").read_bytes())["classifiers"]["c"]
    best = summary["best_retrained"]
    assert best["under_conditions"]["gain"] > 0.05 and summary["recommended"]
    assert sum(each["fixed"] - each["broke"] for each in best["by_class"].values()) == round(
        300 * best["gain"]
    )
    assert set(best["by_condition"]) == set(row["conditions"])

    graph = make_plan(load_study(config)).graph
    riskgen("run", write_yaml(config), graph.output("index_data", "d"))
    images = set(root.rglob("*.png"))
    said = riskgen("test", root, "--weights", root / summary["recommended"])
    assert f"fixed {best['fixed']}, broke {best['broke']}, of 300" in said
    assert "Saved failures, e, conditions" in said and "No regression" in said

    harmed = load_file(weights)
    bias = [name for name, tensor in harmed.items() if tensor.shape == (10,)][-1]
    harmed[bias][1] -= 50
    save_file(harmed, "harmed.safetensors")
    said = riskgen("test", root, "--weights", "harmed.safetensors", succeeds=False)
    assert "Regression beyond noise in: the test images as a whole, trousers." in said
    assert images == set(root.rglob("*.png"))


def test_weights_that_forget_the_models_other_classes_are_not_recommended(weights):
    config = study(
        weights, {"conditions": {"conditions": "noise"}}, retrain={"train": {"lr": 0.02}}
    )
    config["datasets"]["d"] |= {"categories": ["shirt", "coat"], "judge": "none"}
    config["classifiers"]["c"]["min_accuracy"] = 0
    config["experiments"]["e"]["retrain"]["trivialaugment"] = False
    root = run_study(config, skip=())
    summary = json.loads((root / "summary.json").read_bytes())["classifiers"]["c"]
    assert summary["best_retrained"]["low"] > 0 and summary["recommended"] is None
    assert "forget your model's other classes" in (root / "work/findings.txt").read_text("utf-8")

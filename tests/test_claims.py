"""What the report claims is true of real images."""

import json
from pathlib import Path

import pandas as pd
import pytest
import scipy.stats
from helpers import FASHION, clothes_folder, run_study, samples

from riskgen.errors import UserError
from riskgen.planning.plan import make_plan
from riskgen.steps.report.retraining import gains
from riskgen.study.load import load_study


def retrained(classifier, train):
    methods = {"riskydiff": {"steps": 2}, "unguided": {"steps": 2}}
    retrain = {"seeds": 2, "mixup": None, "keep": "all", "start": "finetune", "train": train}
    config = {
        "study": "s",
        "datasets": {"d": FASHION | {"limit": {"train": 1000, "val": 200, "test": 1000}}},
        "classifiers": {"c": classifier},
        "diffusion": {"unclip": "builtin:fashion-unclip"},
        "experiments": {
            "e": {"targets": "c", "per_category": 1, "methods": methods, "retrain": retrain}
        },
    }
    root = run_study(config, skip=())
    table = pd.read_csv(root / "tables/e-retraining.csv", index_col="Augmentation")
    summary = json.loads((root / "summary.json").read_bytes())["classifiers"]["c"]
    return root, table, summary, (root / "report.html").read_text("utf-8")


def test_a_loss_is_called_one_and_the_model_is_kept(fashion_run):
    weights = str(fashion_run / "classifiers/cnn/model.safetensors")
    root, table, summary, page = retrained(
        {"model": "builtin:small-cnn", "weights": weights}, {"lr": 0.1, "steps": 3}
    )
    runs = pd.read_csv(root / "retraining.csv").groupby("augmentation")["accuracy"].mean()
    assert runs["untouched"] == summary["accuracy"] > runs["riskydiff"] + 0.05
    for column, base in [("test / Gain", "untouched"), ("test / Over its control", "unguided")]:
        shown = float(table[column]["riskydiff"].lstrip("'").split()[0])
        assert shown == pytest.approx(100 * (runs["riskydiff"] - runs[base]), abs=0.006)
    assert summary["recommended"] is None and "Keep yours" in page
    assert not table["test / Gain"].str.contains("a gain").any()

    real = pd.read_parquet(root / "work/predictions/c.parquet").query("split == 'test'")
    assert (real["prediction"] != real["label"]).groupby(real["label"]).mean().idxmax() == 6
    assert summary["weakest"][0] == "shirt" and not {"trousers", "bag"} & set(summary["weakest"])


def test_weights_that_win_are_recommended_and_load():
    model = {"model": "builtin:small-cnn"}
    root, _, summary, page = retrained(model | {"train": {"steps": 10}}, {"lr": 0.05, "steps": 150})
    assert summary["recommended"] in page
    again = {
        "study": "again",
        "datasets": {"d": FASHION | {"limit": {"val": 10, "test": 1000}}},
        "classifiers": {"c": model | {"weights": str(root / summary["recommended"])}},
    }
    accuracy = json.loads((run_study(again) / "summary.json").read_bytes())["classifiers"]["c"][
        "accuracy"
    ]
    replaceable = root / summary["best_retrained"]["run"] / "model.safetensors"
    with pytest.raises(UserError, match="Copy it elsewhere"):
        retrained(model | {"weights": str(replaceable)}, {})
    assert accuracy == pytest.approx(summary["accuracy"] + summary["best_retrained"]["gain"])


def test_the_table_and_the_recommendation_count_a_patients_images_as_one():
    files = sorted(Path(clothes_folder("d", 40)).rglob("*.png"))
    table = pd.DataFrame({"file": files, "label": [file.parent.name for file in files]})
    table.assign(patient_id=table.index // 4).to_csv("labels.csv", index=False)
    arms = {"seeds": 1, "original": False, "mixup": None, "trivialaugment": False}
    retrain = arms | {"keep": "all", "start": "finetune", "train": {"lr": 3e-3, "steps": 20}}
    config = {
        "study": "s",
        "datasets": {"d": {"path": "labels.csv", "judge": "none"}},
        "classifiers": {
            "c": {"model": "builtin:small-cnn", "train": {"steps": 1}, "min_accuracy": 0}
        },
        "experiments": {"e": {"targets": "c", "images": 2, "methods": ["pgd"], "retrain": retrain}},
    }
    root = run_study(config, rules=["summary"])
    runs = make_plan(load_study(config)).graph.nodes[root / "summary.json"].job.runs
    (shown,) = [each.overall for each in gains(runs) if each.overall]
    best = json.loads((root / "summary.json").read_bytes())["classifiers"]["c"]["best_retrained"]
    assert shown == pytest.approx((best["gain"], best["low"], best["high"]))

    patient = pd.read_parquet(root / "work/data/d/index.parquet").set_index("id")["group"]
    before, after = (
        pd.read_parquet(run.folder / "answers.parquet").query("split == 'test'").set_index("id")
        for run in runs
    )
    gaps = (1.0 * after["right"] - before["right"]).groupby(patient).mean()
    assert len(gaps) == len(before) / 4 and shown.mean == pytest.approx(gaps.mean())
    assert shown.high - shown.mean > scipy.stats.t.ppf(0.975, len(gaps)) * gaps.sem(ddof=0) > 0


def test_each_row_of_a_sweep_has_the_control_with_its_settings():
    methods = {"riskydiff": {"cfg": [1, 8, 3], "scale": 2}, "unguided": {"cfg": [1, 8]}}
    config = {
        "study": "s",
        "datasets": {"d": FASHION},
        "classifiers": {"c": "builtin:small-cnn"},
        "diffusion": {"unclip": "builtin:fashion-unclip"},
        "experiments": {"e": {"targets": "c", "per_category": 1, "methods": methods}},
    }
    graph = make_plan(load_study(config)).graph
    controls = [each.control for each in graph.nodes[graph.output("report")].job.results]
    assert controls == ["unguided cfg=1", "unguided cfg=8", None, None, None]


def attacked(fashion_run, forward):
    weights = fashion_run / "classifiers/cnn/model.safetensors"
    Path("net.py").write_text(
        "import torch\n"
        "from safetensors.torch import load_file\n"
        "from riskgen.models.architectures import small_cnn\n"
        "def build():\n"
        "    net = small_cnn()\n"
        f"    net.load_state_dict(load_file({str(weights)!r}))\n"
        f"    net.register_forward_pre_hook(lambda _, given: (lambda x: {forward})(given[0]))\n"
        "    return net\n"
    )
    config = {
        "study": "s",
        "datasets": {"d": FASHION | {"limit": {"val": 10, "test": 60}}},
        "classifiers": {"c": {"model": "python:net.py:build", "mean": [0] * 3, "std": [1] * 3}},
        "experiments": {"e": {"targets": "c", "images": 60, "methods": {"mifgsm": {"eps": 0.1}}}},
    }
    rows = samples(root := run_study(config, skip=()))
    return (rows["prediction"] != rows["label"]).mean(), (root / "report.html").read_text("utf-8")


def test_a_gradient_that_is_nan_at_some_pixels_still_attacks(fashion_run):
    plain, page = attacked(fashion_run, "2 * x - 1")
    assert plain > 0.8 and "undefined" not in page
    # The same values, with a slope of NaN at white pixels.
    mended, page = attacked(fashion_run, "2 * x - 1 + 0 * (1 - x).sqrt()")
    assert mended > plain - 0.1 and "gradient was undefined at some pixels" in page
    with pytest.raises(UserError, match="NaN for most of an image"):
        attacked(fashion_run, "2 * x - 1 + (0 * x).sqrt()")


IMPOSTORS = """
import numpy as np, torch
from riskgen.steps.origins import BUILTIN

def sandals(batch, models, settings):
    with np.load(BUILTIN / "fashion/images.npz") as arrays:
        images = torch.tensor(arrays["test_images"][arrays["test_labels"] == 5]) / 255
    chosen = (batch.noise.uniform() * len(images)).long()
    return images[chosen, None].expand(-1, 3, -1, -1)
"""


@pytest.mark.parametrize("judge", ["auto", "builtin:judge-cnn"])
def test_sandals_are_no_verified_sneakers(fashion_run, judge):
    Path("impostors.py").write_text(IMPOSTORS)
    weights = str(fashion_run / "classifiers/cnn/model.safetensors")
    dataset = {"path": "builtin:fashion", "categories": ["sneaker", "trousers"], "judge": judge}
    methods = {"sandals": {"method": "python:impostors.py:sandals"}}
    config = {
        "study": "s",
        "datasets": {"d": dataset | {"limit": {"train": 200, "val": 20, "test": 200}}},
        "classifiers": {"c": {"model": "builtin:small-cnn", "weights": weights}},
        "experiments": {"e": {"targets": "c", "per_category": 50, "methods": methods}},
    }
    rows = samples(root := run_study(config, skip=())).query("label_name == 'sneaker'")
    assert (rows["prediction"] != rows["label"]).mean() > 0.7 and rows["verified"].eq(
        True
    ).mean() <= 0.04
    audit = pd.read_csv(root / "tables/judges.csv", index_col=1)["%"].filter(
        like="outside the study"
    )
    fitted = judge != "auto"
    assert (float(audit.iloc[0].split()[0]) > 10) == fitted
    assert ("are unverifiable" in (root / "report.html").read_text("utf-8")) == fitted


def test_the_default_judge_knows_the_classes_that_a_study_leaves_out(shared_data, monkeypatch):
    monkeypatch.setattr("riskgen.data.index.OUTSIDE_IMAGES", 70)
    dataset = {"path": str(shared_data / "cifar10"), "categories": ["cat", "automobile", "bird"]}
    weights = str(shared_data / "cifar10-resnets/resnet20-12fca82f.th")
    config = {
        "study": "s",
        "datasets": {"d": dataset | {"limit": {"train": 60, "test": 24}}},
        "classifiers": {"c": {"model": "builtin:cifar-resnet20", "weights": weights}},
        "experiments": {"e": {"targets": "c", "images": 2, "methods": ["pgd"]}},
    }
    audit = pd.read_parquet(next(run_study(config, rules=["audit_judge"]).glob("work/audits/*")))
    shares = audit.set_index("measure")["value"]
    assert shares["outside"] <= 10 and shares["real"] > 80 and "unverifiable" not in shares


def test_the_audit_gives_no_figure_for_an_attack_that_had_no_gradient():
    Path("net.py").write_text(
        "import torch\n"
        "class Net(torch.nn.Module):\n"
        "    def forward(self, x):\n"
        "        return (x + (0 * x).sqrt()).flatten(1)[:, 400:410]\n"
        "def build(): return Net()\n"
    )
    model = {"model": "python:net.py:build", "mean": [0] * 3, "std": [1] * 3, "min_accuracy": 0}
    config = {
        "study": "s",
        "datasets": {
            "d": {"path": "builtin:fashion", "limit": {"train": 10, "val": 10, "test": 20}}
        },
        "classifiers": {"c": model},
        "experiments": {"e": {"targets": "c", "images": 2, "methods": ["conditions"]}},
    }
    audit = pd.read_parquet(next(run_study(config, rules=["audit_judge"]).glob("work/*/d.parquet")))
    found = audit.set_index("measure").loc["attacked"]
    assert pd.isna(found["value"]) and "NaN for most of an image" in found["note"]

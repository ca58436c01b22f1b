import argparse
from pathlib import Path

import pandas as pd
import pytest
import torch
import transformers
from helpers import FASHION, run_study, samples
from safetensors.torch import load_file

from riskgen.data.layouts.fashion import NAMES
from riskgen.errors import UserError
from riskgen.evaluation.claims import Difference
from riskgen.models.architectures import small_cnn
from riskgen.steps.report.retraining import Gain

HALVES = {"mean": [0.5] * 3, "std": [0.5] * 3}


def study(classifier, judge="none", methods=None, **retrain):
    return {
        "study": "s",
        "datasets": {
            "d": FASHION | {"judge": judge, "limit": {"train": 400, "val": 60, "test": 80}}
        },
        "classifiers": {"c": classifier},
        "diffusion": {"unclip": "builtin:fashion-unclip"},
        "experiments": {
            "e": {
                "targets": "c",
                "per_category": 3,
                "methods": methods or {"unguided": {"steps": 1}},
                "retrain": {
                    "seeds": 1,
                    "mixup": None,
                    "trivialaugment": False,
                    "train": {"steps": 2},
                }
                | retrain,
            }
        },
    }


def retrained(config):
    root = run_study(config, rules=["collect_retraining"])
    return root, pd.read_csv(root / "retraining.csv").set_index("augmentation")


def test_every_arm_adds_equally_many_images_that_the_judge_kept():
    methods = {"riskydiff": {"steps": 2, "scale": 8}, "unguided": {"steps": 2}}
    target = {"model": "builtin:small-cnn", "train": {"steps": 40}}
    config = study(target, "builtin:judge-cnn", methods, real=25, seeds=2, recipe="paper")
    rows = samples(root := run_study(config)).query("judge == label and copy_of.isna()")
    kept = rows.groupby("method").size()
    assert kept["riskydiff"] != kept["unguided"]
    runs = pd.read_csv(root / "retraining.csv")
    expected = {
        "untouched": 0,
        "original": 0,
        "riskydiff": kept.min(),
        "unguided": kept.min(),
        "real": 25,
    }
    assert runs.set_index("augmentation")["added"].to_dict() == expected
    for run in runs.query("augmentation in @kept.index").itertuples():
        added = pd.read_csv((root / run.weights).with_name("added.csv"))["file"]
        own = rows[rows["method"] == run.augmentation]
        assert set(added) <= {str(root / file) for file in own["file"]}

    paired = runs.pivot(index="seed", columns="augmentation", values="accuracy")
    table = pd.read_csv(root / "tables/e-retraining.csv", index_col="Augmentation")
    gain = 100 * (paired["real"] - paired["untouched"]).mean()
    assert float(table["test / Gain"]["real"].split()[0]) == pytest.approx(gain, abs=0.006)


@pytest.mark.parametrize("start", ["finetune", "afresh"])
def test_a_checkpoint_comes_back_in_its_own_form(fashion_run, start):
    weights = load_file(fashion_run / "classifiers/cnn/model.safetensors")
    wrapped = {f"module.{name}": tensor for name, tensor in weights.items()}
    torch.save(
        {
            "arch": "cnn",
            "state_dict": wrapped,
            "optimizer": {0: torch.ones(1)},
            "args": argparse.Namespace(),
        },
        "my.th",
    )
    before = Path("my.th").read_bytes()
    target = {"model": "builtin:small-cnn", "weights": "my.th"}
    root, runs = retrained(study(target, keep="all", start=start))

    saved = torch.load(root / runs["weights"]["unguided"])
    assert set(saved) == {"arch", "state_dict"} and Path("my.th").read_bytes() == before
    torch.nn.DataParallel(small_cnn()).load_state_dict(saved["state_dict"])
    old, new = (each["module.0.0.weight"].flatten() for each in (wrapped, saved["state_dict"]))
    assert not old.equal(new)
    assert (torch.cosine_similarity(old, new, 0) > 0.9) == (start == "finetune")

    target["weights"] = str(root / runs["weights"]["unguided"])
    again = study(target | {"min_accuracy": 0}) | {"study": "again", "experiments": {}}
    answers = pd.read_parquet(run_study(again) / "work/predictions/c.parquet")
    test = answers[answers["split"] == "test"]
    assert (test["prediction"] == test["label"]).mean() == runs["accuracy"]["unguided"]


def test_a_hugging_face_model_comes_back_as_a_folder():
    config = transformers.ResNetConfig(
        embedding_size=8, hidden_sizes=[8], depths=[1], id2label=dict(enumerate(NAMES))
    )
    (original := transformers.ResNetForImageClassification(config)).save_pretrained("hf")
    target = {"model": "hf:hf", "size": 28, "min_accuracy": 0} | HALVES
    root, runs = retrained(study(target, keep="all"))
    loaded = type(original).from_pretrained(root / runs["weights"]["unguided"])
    assert 0 < (loaded.classifier[1].weight - original.classifier[1].weight).abs().max() < 0.02


def test_an_exported_model_comes_back_exported_and_cannot_start_afresh():
    original, example = small_cnn().eval(), torch.rand(4, 3, 28, 28)
    torch.export.save(torch.export.export(original, (example,)), "m.pt2")
    target = {"model": "export:m.pt2", "min_accuracy": 0} | HALVES
    root, runs = retrained(study(target, keep="all"))
    loaded = torch.export.load(root / runs["weights"]["unguided"]).module()
    assert 0 < (loaded(example) - original(example)).abs().max() < 1
    with pytest.raises(UserError, match="always comes with weights"):
        retrained(study(target, keep="all", start="afresh"))


def test_a_gain_is_called_one_only_when_its_interval_says_so():
    intervals = [(0.1, 2), (-0.1, 2), (-2, -0.1)]
    verdicts = [
        Gain("t", "a", "test", 9, [0, 0], None).verdict(Difference(0, *each)) for each in intervals
    ]
    assert verdicts == ["a gain", "within noise", "a loss"]


def test_a_later_round_aims_at_the_model_that_the_earlier_ones_made():
    methods = {"riskydiff": {"steps": 2, "scale": 4}, "unguided": {"steps": 2}}
    target = {"model": "builtin:small-cnn", "train": {"steps": 40}}
    config = study(target, methods=methods, keep="all", rounds=2, images=25, train={"steps": 30})
    config["experiments"]["e"]["retrain"]["recipe"] = "paper"
    rows = samples(root := run_study(config, skip=()))
    assert rows.groupby("method")["sha256"].nunique().tolist() == [60, 60]
    runs = pd.read_csv(root / "retraining.csv").set_index("augmentation")
    assert runs["added"].to_dict() == {
        "untouched": 0,
        "original": 0,
        "riskydiff": 25,
        "unguided": 25,
    }

    added = pd.read_csv((root / runs["weights"]["riskydiff"]).with_name("added.csv"))["file"]
    chosen = rows[rows["file"].map(lambda file: str(root / file)).isin(added)]
    counts = chosen["target"].value_counts().to_dict()
    assert counts == {"c": 13, "c after round 1 of e: riskydiff": 12}
    passed_over = rows[rows["method"] == "riskydiff"].drop(chosen.index)
    for name, own in chosen.groupby("target"):
        missed = passed_over[passed_over["target"] == name].query("prediction != label")
        assert missed.empty or (own["prediction"] != own["label"]).all(), "failures go first"


def test_a_new_version_of_retraining_trains_again(monkeypatch):
    config = study({"model": "builtin:small-cnn", "train": {"steps": 40}}, keep="all")
    kept = []
    for version in (1, 1, 2):
        monkeypatch.setattr("riskgen.steps.jobs.Retrain.version", version)
        kept.append(len([*retrained(config)[0].glob("retrained/.trained/*.safetensors")]))
    assert kept == [2, 2, 4]

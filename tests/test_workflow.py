"""The real workflow, through the commands that users type."""

import json
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import (
    CPU,
    ODD,
    RISKGEN,
    ROOT,
    clothes_folder,
    image_times,
    riskgen,
    run_study,
    samples,
    small_study,
    write_yaml,
)
from PIL import Image
from safetensors.torch import load_file, save_file

from riskgen.data.dataset import Dataset
from riskgen.data.layouts.fashion import NAMES
from riskgen.errors import UserError
from riskgen.models.classifier import Classifier
from riskgen.planning.plan import make_plan
from riskgen.runtime.tensors import to_tensor
from riskgen.steps.context import run_job
from riskgen.study.load import load_study


def test_a_study_runs_once_and_its_records_describe_the_files():
    config = small_study()
    riskgen("run", write_yaml(config), "--cores", "2")
    root = Path("results/small one")
    rows = samples(root)
    assert rows.groupby("method").size().to_dict() == {"riskydiff": 20, "unguided": 20, "taigen": 6}
    assert set(rows["target"]) == {ODD} and (rows["seconds"] > 0).all()
    assert rows["source_id"].isna().equals(rows["experiment"] == "generate")

    def read(files):
        return np.stack([np.asarray(Image.open(root / file)) for file in files])

    classifier = Classifier.load(next(root.glob("classifiers/*")), CPU)
    with torch.no_grad():
        answers = classifier(to_tensor(read(rows["file"]), CPU.device)).argmax(1)
    assert answers.tolist() == rows["prediction"].tolist()
    attacked = rows[rows["method"] == "taigen"]
    gaps = read(attacked["file"]).astype(int) - read(attacked["source_file"])
    assert attacked["linf"].tolist() == pytest.approx(np.abs(gaps).max((1, 2, 3)) / 255)

    risky = rows[rows["method"] == "riskydiff"]
    verified = ((risky["prediction"] != risky["label"]) & (risky["judge"] == risky["label"])).sum()
    table = pd.read_csv(root / "tables/generate-results.csv").set_index("Method")
    assert f"({verified}/20;" in table["Verified failures, %"]["riskydiff"]
    assert "FID" not in table and "n = 20 and" in table["FD (judge features)"]["riskydiff"]
    retraining = pd.read_csv(root / "retraining.csv").set_index("augmentation")
    kept = len(pd.read_parquet(next(root.glob("work/labelled/*.parquet"))))
    assert retraining["added"].to_dict() == {
        "untouched": 0,
        "mixup": 0,
        "trivialaugment": 0,
        "riskydiff": kept,
    }
    assert json.loads((root / "provenance.json").read_bytes())["format_version"] == 2
    page = (root / "report.html").read_text("utf-8")
    assert "&lt;i&gt;my&lt;/i&gt;" in page and "<i>" not in page and "The pilot chose" in page
    assert "steps 3 (20)" in page, "departures from the paper are listed"
    assert not re.search(r"(src|href)=\"http", page)

    assert "Nothing to be done" in riskgen(
        "run", write_yaml(config | {"batch_size": 3, "threads": 2}), "-n"
    )

    def status_of_testing(weights):
        command = [RISKGEN, "test", "study.yaml", "--weights", weights]
        return subprocess.run(command, capture_output=True, check=False).returncode

    own = next(root.glob("classifiers/*/model.safetensors"))
    weights = load_file(own)
    save_file(weights | {"4.weight": -weights["4.weight"]}, "worse.safetensors")
    assert [status_of_testing(each) for each in (own, "worse.safetensors", "absent")] == [0, 1, 2]


def test_only_changed_images_are_made_again():
    config = small_study()
    del config["experiments"]["generate"]["retrain"]
    before = image_times(root := run_study(config))
    config["experiments"]["generate"] |= {"per_category": 3, "categories_per_shard": 4}
    config["experiments"]["attack"] |= {"images": 7, "images_per_shard": 2}
    config["experiments"]["attack"]["methods"]["pgd"] = {}
    config["datasets"]["d"]["judge"] = "builtin:small-resnet"
    config["classifiers"]["other"] = {"model": "builtin:small-cnn", "train": {"steps": 30}}
    config["experiments"]["generate"]["transfer"] = ["other"]
    config |= {"batch_size": 5, "precision": "bfloat16", "notes": "A new report."}
    (damaged := next(iter(before))).write_bytes(b"cut short")
    after = image_times(run_study(config))
    assert len(after) == 30 + 30 + 7 + 7 == samples(root)["file"].nunique()
    assert [file for file in before if after[file] != before[file]] == [damaged]

    config["classifiers"][ODD]["train"]["steps"] = 41
    del config["precision"]
    retrained = image_times(run_study(config))
    assert after.items() < retrained.items(), "no image is overwritten"
    remade = {file.parent.name.split("-")[0] for file in retrained if file not in after}
    assert remade == {"riskydiff", "taigen", "pgd"}


def test_sharding_and_batch_size_do_not_change_the_images():
    def images(name, batch_size, **sharding):
        config = small_study(study=name, batch_size=batch_size)
        config["datasets"]["d"]["judge"] = "none"
        config["experiments"] = {
            "g": config["experiments"]["generate"] | sharding | {"retrain": None}
        }
        config["experiments"]["g"]["methods"] = {"unguided": {"diffusion": "unclip", "steps": 2}}
        root = run_study(config)
        return np.stack(
            [np.asarray(Image.open(root / file), int) for file in samples(root)["file"]]
        )

    assert np.abs(images("a", 20) - images("b", 3, categories_per_shard=3)).max() <= 1


def test_scoring_refuses_an_image_that_was_changed():
    config = small_study(experiments={"a": {"targets": [ODD], "images": 2, "methods": ["pgd"]}})
    config["datasets"]["d"]["judge"] = "none"
    Image.new("RGB", (28, 28)).save(next(iter(image_times(run_study(config)))))
    output, node = next(iter(make_plan(load_study(config)).graph.of_rule("score").items()))
    with pytest.raises(UserError, match="changed after it was made"):
        run_job(node.job, output, CPU.settings)
    assert not node.job.manifests[0].exists(), "the next run must remake the image"


def test_the_checkout_runs_the_demo_and_takes_overrides():
    command = [
        sys.executable,
        "-m",
        "snakemake",
        "-s",
        ROOT / "Snakefile",
        "-n",
        "--config",
        "study=other",
    ]
    output = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert "results/other/report.html" in output and "results/demo" not in output


def test_errors_reach_the_terminal_and_changed_data_is_noticed():
    config = {
        "study": "s",
        "datasets": {"d": clothes_folder("my photos", 5)},
        "classifiers": {"c": {"model": "builtin:small-cnn"}},
    }
    output = riskgen("run", write_yaml(config | {"sead": 1}), succeeds=False)
    assert "Did you mean 'seed'?" in output and "Traceback" not in output

    index = ("run", write_yaml(config), "results/s/work/data/d")
    riskgen(*index)
    Path("my photos/bag/.DS_Store").write_text("litter")
    assert "Nothing to be done" in riskgen(*index)
    for number in (1, 2, 3):
        Path(f"my photos/bag/{number}.png").write_text("not a picture")
    assert "my photos/bag/3.png is not a readable image" in riskgen(*index, succeeds=False)


def test_adding_training_to_a_ready_made_models_study_remakes_no_image(fashion_run):
    weights = str(fashion_run / "classifiers/cnn/model.safetensors")
    mine = {"model": "builtin:small-cnn", "weights": weights, "classes": NAMES}
    generate = {"targets": "mine", "per_category": 2, "methods": {"riskydiff": {"scale": 3}}}
    config = {
        "study": "s",
        "datasets": {
            "d": {"path": clothes_folder("d", 20), "judge": "none", "holder": "builtin:judge-cnn"}
        },
        "classifiers": {"mine": mine},
        "diffusion": {"unclip": "builtin:fashion-unclip"},
        "experiments": {"g": generate},
    }
    before = image_times(root := run_study(config))
    tested = set(Dataset.load(root / "work/data/d").rows("test")["id"])
    config["classifiers"]["new"] = {"model": "builtin:small-cnn", "train": {"steps": 30}}
    config["datasets"]["d"]["judge"] = "builtin:judge-cnn"
    retrain = {"recipe": "paper", "seeds": 1, "train": {"epochs": 1}}
    generate |= {"transfer": ["new"], "retrain": retrain}
    mine["cam_layer"] = "1"
    root = run_study(config, skip=())
    assert image_times(root) == before

    table = Dataset.load(root / "work/data/d").table
    # A test image stays one for good, so training takes its images from the other half.
    assert set(table["id"][table["split"] == "test"]) == tested
    assert table["split"].value_counts().to_dict() == {"train": 21, "val": 9, "test": 30}
    assert table["fitting"].sum() == 30 and "test" not in set(table["split"][table["fitting"]])
    # Two steps of fine-tuning at 3e-4, not of training from scratch at 2e-3.
    tuned = load_file(next(root.glob("retrained/*original*/model.safetensors")))
    assert 0 < (tuned["4.weight"] - load_file(weights)["4.weight"]).abs().max() < 1e-3

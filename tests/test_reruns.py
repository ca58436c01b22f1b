"""Reruns through Snakemake itself: each equals a fresh run, and nothing is lost."""

import os
import random
import shutil
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
import torch
from helpers import (
    FASHION,
    ROOT,
    clothes_folder,
    image_bytes,
    image_times,
    riskgen,
    run_study,
    samples,
    write_yaml,
)
from safetensors.torch import load_file, save_file

from riskgen.data.layouts.fashion import NAMES
from riskgen.study.attacks import Pgd

RESULTS = Path("results/s")
SEEDS = int(os.environ.get("RISKGEN_TEST_RERUNS", "1"))
FORMAT_1 = "97706a4"


@pytest.fixture
def config(fashion_run):
    shutil.copy(fashion_run / "classifiers/cnn/model.safetensors", "w.safetensors")
    clothes_folder("photos", 8, ["bag", "coat", "shirt"])
    return {
        "study": "s",
        "device": "cpu",
        "threads": 1,
        "datasets": {"d": {"path": "photos", "judge": "builtin:fashion-judge"}},
        "classifiers": {
            "c": {
                "model": "builtin:small-cnn",
                "weights": "w.safetensors",
                "classes": NAMES,
                "min_accuracy": 0,
            }
        },
        "experiments": {
            "e": {
                "targets": "c",
                "images": 12,
                "features": "none",
                "methods": {"pgd": {"eps": 0.04, "random_start": True}},
            }
        },
    }


def run(config, *options, **keywords):
    return riskgen("run", write_yaml(config), "--cores", "2", *options, **keywords)


def shake_weights(file="w.safetensors"):
    weights = {name: value.clone() for name, value in load_file("w.safetensors").items()}
    weights["4.weight"] += 0.01 * torch.randn_like(weights["4.weight"])
    save_file(weights, file)


def type_a_verdict(table, rng):
    rows = pd.read_csv(table, dtype={"verdict": "str"})
    at = rng.choice(rows.index[rows["verdict"].isna()])
    rows.loc[at, "verdict"] = "no"
    rows.to_csv(table, sep=";", index=False)
    return rows["sha256"][at]


def edits(config, rng):
    def rename():
        (experiment,) = config["experiments"].values()
        config["experiments"] = {f"e{rng.randrange(100)}": experiment}

    def change_settings():
        (experiment,) = config["experiments"].values()
        experiment["methods"]["pgd"]["steps"] = rng.randint(2, 9)

    return [
        shake_weights,
        lambda: rng.choice(sorted(Path("photos").glob("*/*.png"))).unlink(),
        lambda: config.update(seed=rng.randint(1, 99)),
        change_settings,
        lambda: config["datasets"]["d"].update(judge="builtin:fashion-holder"),
        rename,
    ]


def published(root):
    tables = {
        file.relative_to(root): pd.read_csv(file)
        for file in [
            root / "samples.csv",
            *root.glob("tables/*.csv"),
            *root.glob("failures/*/*.csv"),
        ]
    }
    timeless = {
        name: rows.drop(columns=rows.filter(regex="[Ss]econds").columns).to_csv()
        for name, rows in tables.items()
    }
    return timeless | {"summary": (root / "summary.json").read_text()}


@pytest.mark.parametrize("seed", range(SEEDS))
def test_a_study_edited_at_random_equals_a_fresh_run_and_loses_nothing(config, seed):
    rng, typed = random.Random(seed), set()
    torch.manual_seed(seed)
    run(config)
    changes = rng.sample(edits(config, rng), 6)
    for number, edit in enumerate(changes):
        before = image_bytes(RESULTS)
        if number % 2:
            typed.add(type_a_verdict(RESULTS / "samples.csv", rng))
        edit()
        if (number + seed) % 3 != 2:
            shutil.rmtree(".snakemake")
        run(config)

        Path("v.csv").write_text("sha256,verdict\n" + "".join(f"{each},reject\n" for each in typed))
        fresh = run_study(config | {"verdicts": "v.csv"}, Path(f"fresh-{number}"))
        assert published(RESULTS) == published(fresh), f"after edit {number}"
        assert before.items() | image_bytes(fresh).items() == image_bytes(RESULTS).items()
    assert set(pd.read_csv(RESULTS / "typed-verdicts.csv")["sha256"]) == typed
    shutil.rmtree(".snakemake")
    assert "Nothing to be done" in run(config)


def test_a_failed_run_leaves_no_old_table_and_clean_spares_what_matters(config):
    config["classifiers"]["c"]["train"] = {"steps": 2}
    config["datasets"]["d"] = FASHION | {
        "judge": "auto",
        "limit": {"train": 40, "val": 9, "test": 30},
    }
    run(config | {"verdicts": "results/s/samples.csv"})
    first, mine = image_bytes(RESULTS), RESULTS / "tables/mine.csv"
    mine.write_text("notes")
    reviewed = type_a_verdict(RESULTS / "failures/e/metadata.csv", random.Random(0))
    kept = RESULTS / samples(RESULTS).set_index("sha256")["file"][reviewed]

    config["classifiers"]["c"] |= {"train": {"steps": 3}, "min_accuracy": 1}
    run(config, succeeds=False)
    assert [*RESULTS.glob("tables/[!.]*")] == [mine] and not [
        *RESULTS.glob("failures/[!.]*"),
        *RESULTS.glob("*.html"),
    ]
    assert (RESULTS / "outdated/tables/e-results.csv").exists()
    assert "not up to date" in riskgen("clean", "--yes", succeeds=False)

    config["classifiers"]["c"]["min_accuracy"] = 0
    run(config)
    assert "11 files of results/s/images/pgd" in riskgen("clean", "study.yaml")
    assert first.items() < image_bytes(RESULTS).items(), "it only showed them"
    riskgen("clean", "study.yaml", "--yes")
    assert set(image_times(RESULTS)) == {
        kept,
        *(RESULTS / file for file in samples(RESULTS)["file"]),
    }
    assert len([*RESULTS.glob("classifiers/.trained/*.safetensors")]) == 1
    assert mine.exists() and not (RESULTS / "outdated").exists()
    assert "Nothing to be done" in run(config)


@pytest.mark.parametrize("load", ["safetensors.torch.load_file", "torch.load"])
def test_a_checkpoint_with_a_computed_path_is_watched(config, load):
    def save(name):
        shake_weights(name)
        if load == "torch.load":
            torch.save({key: value.clone() for key, value in load_file(name).items()}, "draft")
            Path("draft").replace(name)

    Path("runs").mkdir()
    save("runs/1.ckpt")
    Path("net.py").write_text(
        "import os, safetensors.torch, torch\n"
        "from riskgen.models.architectures import small_cnn\n"
        "def build():\n"
        "    net = small_cnn()\n"
        f"    net.load_state_dict({load}('runs/' + max(os.listdir('runs'))))\n"
        "    return net\n"
    )
    config["classifiers"]["c"] |= {"model": "python:net.py:build", "weights": None}
    config["classifiers"]["c"] |= {"mean": [0.5] * 3, "std": [0.5] * 3}
    card = RESULTS / "classifiers/c"
    run(config, card)
    assert "Nothing to be done" in run(config, card, "-n")
    save("runs/2.ckpt" if load == "torch.load" else "runs/1.ckpt")
    assert "train_classifier" in run(config, card, "-n")


def test_a_changed_default_makes_new_images(config, monkeypatch):
    before = image_bytes(run_study(config))
    with monkeypatch.context() as patched:
        patched.setattr(Pgd.model_fields["steps"], "default", 3)
        Pgd.model_rebuild(force=True)
        after = image_bytes(run_study(config))
    Pgd.model_rebuild(force=True)
    assert before.items() < after.items() and len(after) == 2 * len(before)


def test_a_folder_in_format_1_keeps_its_images_weights_and_verdicts():
    archive = subprocess.run(
        ["git", "archive", FORMAT_1], cwd=ROOT, capture_output=True, check=False
    )
    if archive.returncode:
        pytest.skip("this checkout lacks the first release")
    Path("old").mkdir()
    subprocess.run(["tar", "-x", "-C", "old"], input=archive.stdout, check=True)
    # Snakemake imports every installed logger plugin, and today's would miss its module there.
    for name in ("log_handler.py", "snakemake_internals.py"):
        shutil.copy(ROOT / "src/riskgen/workflow" / name, "old/src/riskgen/workflow")
    paper = {"recipe": "paper", "steps": 2, "diffusion": "unclip"}
    methods = {"riskydiff": paper, "unguided": {"diffusion": "unclip", "steps": 8}}
    config = {
        "study": "s",
        "datasets": {"d": FASHION | {"limit": {"train": 300, "val": 60, "test": 30}}},
        "classifiers": {"c": {"model": "builtin:small-cnn", "train": {"steps": 30}}},
        "diffusion": {"unclip": "builtin:fashion-unclip", "ddpm": "builtin:fashion-ddpm"},
        "experiments": {
            "g": {
                "targets": "c",
                "per_category": 1,
                "methods": methods,
                "retrain": {"seeds": 1, "keep": "all", "mixup": None, "methods": "unguided"},
            },
            "a": {"targets": "c", "images": 4, "methods": {"taigen": {"diffusion": "ddpm"}}},
        },
    }
    old = [sys.executable, "-c", "from riskgen.cli import main; main()", "run", write_yaml(config)]
    done = subprocess.run(
        old,
        env=os.environ | {"PYTHONPATH": str(Path("old/src").resolve())},
        capture_output=True,
        text=True,
        check=False,
    )
    assert done.returncode == 0, done.stderr[-3000:]
    before = samples(RESULTS)
    assert "lasting" not in before, "the first release made it"

    def weights():
        return {file: file.stat().st_mtime_ns for file in RESULTS.glob("*/.trained/*.safetensors")}

    images, trained = image_times(RESULTS), weights()
    Path("v.csv").write_text(f"sha256,verdict\n{before['sha256'][0]},accept")
    typed = type_a_verdict(RESULTS / "samples.csv", random.Random(0))
    assert "finished" in riskgen("status")
    run(config | {"verdicts": "v.csv"})
    after = samples(RESULTS)
    assert image_times(RESULTS) == images and trained.items() <= weights().items()
    assert len([*RESULTS.glob("classifiers/.trained/*.safetensors")]) == 1
    assert after[["file", "sha256", "prediction"]].equals(before[["file", "sha256", "prediction"]])
    verdicts = after.dropna(subset="verdict").set_index("sha256")["verdict"].to_dict()
    assert verdicts == {before["sha256"][0]: "accept", typed: "reject"}

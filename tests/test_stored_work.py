"""Stored images, weights and embeddings are reused under a key, which must change when they do.

Each kind is made here from shipped inputs, and compared with tests/data/stored_work.npz to within
what another CPU's last bits can do. `make stored-work` records that file anew.
"""

import os
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
import transformers
from helpers import CPU, FASHION, REFERENCE, run_study
from PIL import Image
from random_weights import save_encoder
from safetensors.numpy import load_file
from test_stable_diffusion import FAMILIES, tiny_pipeline

from riskgen.models.embedder import EMBEDDING_VERSION
from riskgen.models.probe import Probe
from riskgen.planning.plan import make_plan
from riskgen.runtime.seeds import fingerprint
from riskgen.steps import jobs
from riskgen.steps.context import TRAINED, run_job, use_of_trained
from riskgen.steps.generate.shard_samples import shard_fingerprint
from riskgen.study.load import load_study
from riskgen.study.methods import METHODS

RECORD = REFERENCE / "stored_work.npz"
TWO = {"steps": 2}
UNCLIP, DDPM, TEXT = ({"diffusion": name} for name in ("unclip", "ddpm", "text"))
GENERATORS = {
    "riskydiff": UNCLIP | {"scale": 3},
    "riskydiff-paper": UNCLIP | TWO | {"method": "riskydiff", "recipe": "paper"},
    "riskydiff-ddpm": DDPM | TWO | {"method": "riskydiff", "scale": 3, "finishing_steps": 1},
    "riskydiff-teach": UNCLIP | {"method": "riskydiff", "recipe": "teach"},
    "unguided": UNCLIP,
    "floor": UNCLIP | TWO | {"iterations": 2},
    "advdiff": TEXT | {"steps": 5, "rounds": 1},
    "advdiffuser": TEXT | TWO | {"iterations": 1},
}
ATTACKS = {
    "taigen": DDPM | {"iterations": 2},
    "taigen-paper": DDPM
    | {"method": "taigen", "recipe": "paper", "t": 6, "window": [5, 3], "iterations": 1},
    "reconstruction": DDPM,
    "conditions": {},
    "square": {"queries": 10},
    "autoattack": TWO | {"queries": 4},
    "spsa": TWO | {"probes": 4},
    "bsr": TWO | {"copies": 2},
    "aca": TEXT | TWO | {"inversion_iterations": 1, "iterations": 1},
} | dict.fromkeys(["warp", "pgd", "mifgsm", "adamsi"], TWO)
THROUGH_A_PURIFIER = {
    "bpda-eot": TWO | {"copies": 1, "votes": 1},
    "diff-bpda": TWO | {"copies": 1},
    "joint": TWO | {"copies": 1},
}
STUDY = {
    "study": "s",
    "device": "cpu",
    "precision": "float32",
    "datasets": {"d": FASHION | {"limit": {"train": 60, "val": 60, "test": 20}}},
    "classifiers": {
        "shipped": "builtin:fashion-judge",
        "trained": {"model": "builtin:small-cnn", "train": {"steps": 4}},
    },
    "diffusion": {
        "unclip": "builtin:fashion-unclip",
        "ddpm": "builtin:fashion-ddpm",
        "text": "sd",
        "own": {"train": {"kind": "ddpm", "dataset": "d", "steps": 2, "size": 8}},
        "adapted": {
            "path": "builtin:fashion-ddpm",
            "adapt": {"dataset": "d", "encoder": "encoder", "steps": 2},
        },
    },
    "experiments": {
        "g": {
            "targets": "shipped",
            "per_category": 1,
            "methods": GENERATORS,
            "retrain": {"seeds": 1, "methods": "unguided", "keep": "all", "train": {"steps": 3}},
        },
        "a": {"targets": "shipped", "images": 3, "methods": ATTACKS},
        "p": {
            "targets": "shipped",
            "images": 3,
            "defence": DDPM | {"t": 2},
            "methods": THROUGH_A_PURIFIER,
        },
    },
}
# For the mean difference of images in grey levels, and the median difference of all else.
TOLERANCE = {"images": 0.5, "weights": 1e-5, "embeddings": 1e-4}
TO_RAISE = {
    "images": "its method's `version` (Screen.version if it starts from other embeddings)",
    "weights": "TRAINING_VERSION, or the `version` of the job that trains them",
    "embeddings": "EMBEDDING_VERSION",
}


def stored_work():
    """By name, the key that each thing is stored under, and its values."""
    tiny_pipeline(next(iter(FAMILIES)))
    save_encoder()
    run_study(STUDY, rules=["generate", "attack", "train_classifier", "train_backbone", "adapt"])
    graph, found = make_plan(load_study(STUDY)).graph, {}
    for output, (_, _, job) in graph.of_rule("generate", "attack").items():
        key = shard_fingerprint(job, job.row.settings.identity)
        if job.backbone and job.backbone.name == "text":  # its random weights have no fixed hash
            key = fingerprint(job.row.info.version, job.row.settings.identity)
        key = fingerprint(key, job.screened and jobs.Screen.version)
        recipe = getattr(job.row.settings, "recipe", None)
        backbone = job.backbone and job.backbone.name
        name = " ".join(filter(None, [job.row.method, recipe, backbone]))
        files = pd.read_parquet(output)["file"][:3]
        found[f"images: {name}"] = key, np.stack([Image.open(file) for file in files])

    for output, (rule, name, job) in graph.nodes.items():
        # The key of an arm with made images holds their hashes, and so their last bits.
        if rule == "retrain" and not hasattr(job.arm, "rounds"):
            for each in graph.needed([output]):
                if not each.exists():
                    run_job(graph.nodes[each].job, each, CPU.settings)
        if (use := use_of_trained(output)).exists():
            kept = output.with_name(TRAINED) / use.read_text()
            files = [kept] if kept.is_file() else sorted(kept.rglob("*.safetensors"))
            tensors = [each for file in files for _, each in sorted(load_file(file).items())]
            values = np.concatenate([each.ravel() for each in tensors]).astype(np.float32)
            found[f"weights: {rule} {name}"] = kept.name, values[:: len(values) // 256]

    torch.manual_seed(0)
    config = transformers.Dinov2Config(hidden_size=16, num_hidden_layers=1, num_attention_heads=1)
    probe = Probe(transformers.Dinov2Model(config), 16, Path()).eval()
    with torch.no_grad():
        vectors = probe.embed(torch.rand(2, 3, 28, 28)).numpy()
    return found | {"embeddings: probe": (str(EMBEDDING_VERSION), vectors)}


def faults(found):
    """What changed under its old key, and what else is not as recorded."""
    hidden, others = [], []
    recorded = dict(np.load(RECORD)) if RECORD.exists() else {}
    for name, (key, values) in found.items():
        if name not in recorded:
            others.append(f"{name}: not recorded yet")
            continue
        kind, before = name.partition(":")[0], recorded[name]
        average = np.mean if kind == "images" else np.median
        is_same = before.shape == values.shape and (
            average(np.abs(before.astype(float) - values)) <= TOLERANCE[kind]
        )
        if key != recorded[f"{name} key"]:
            loss = "the same as before, so users would make them again for nothing"
            others.append(f"{name}: a new key, and {loss if is_same else 'new values'}")
        elif not is_same:
            hidden.append(f"{name}: changed under the same key. Raise {TO_RAISE[kind]}")
    return hidden, others


def test_what_is_stored_changes_only_together_with_its_key():
    found = stored_work()
    assert {name.split()[1] for name in found if name.startswith("images")} == METHODS.keys()
    hidden, others = faults(found)
    assert not hidden, "\n".join(hidden)
    assert not others, "\n".join([*others, "If that is meant, run `make stored-work`."])


@pytest.mark.parametrize("name", ["images: pgd", "weights: train_classifier trained"])
def test_a_change_is_noticed_and_a_raised_version_is_told_from_a_forgotten_one(name):
    recorded = np.load(RECORD)
    key, values = str(recorded[f"{name} key"]), recorded[name]
    assert faults({name: (key, values)}) == ([], [])
    assert "Raise" in faults({name: (key, values * 1.1)})[0][0]
    assert faults({name: ("new", values * 1.1)}) == ([], [f"{name}: a new key, and new values"])
    assert "for nothing" in faults({name: ("new", values)})[1][0]


if __name__ == "__main__":
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        hidden, others = faults(found := stored_work())
    print(*hidden, *others, sep="\n")
    if hidden:
        sys.exit("Nothing was recorded.")
    keys = {f"{name} key": key for name, (key, _) in found.items()}
    np.savez_compressed(RECORD, **keys, **{name: values for name, (_, values) in found.items()})

"""The shipped profile on a real SLURM. `make test-slurm` starts one around this test."""

import os
import re
import subprocess
from pathlib import Path

import pytest
from helpers import (
    FASHION,
    image_bytes,
    image_times,
    riskgen,
    run_study,
    samples,
    started,
    wait_for,
    write_yaml,
)

pytestmark = pytest.mark.slurm

# Its first try stalls in the second batch, so that there is a shard to cancel at a known place.
METHOD = """
import os, pathlib, time
from riskgen.methods.gradient_attacks import pgd
from riskgen.study.attacks import Pgd

batches = 0

def stalling(batch, models, settings):
    global batches
    batches += 1
    job = os.environ.get("SLURM_JOB_ID")
    if job and batches == 2 and not pathlib.Path("stalled").exists():
        pathlib.Path("stalled").write_text(f"{job} {os.environ['CUDA_VISIBLE_DEVICES']}")
        time.sleep(600)
    return pgd(batch, models, Pgd(random_start=True))
"""
STUDY = {
    "study": "s",
    "device": "cpu",
    "reserve_gpus": True,
    "batch_size": 4,
    "datasets": {"d": FASHION | {"limit": {"train": 300, "val": 40, "test": 40}}},
    "classifiers": {"cnn": {"model": "builtin:small-cnn", "train": {"steps": 40}}},
    "diffusion": {"unclip": "builtin:fashion-unclip"},
    "experiments": {
        "a": {"targets": "cnn", "images": 12, "methods": {"m": {"method": "python:m.py:stalling"}}},
        "g": {"targets": "cnn", "per_category": 1, "methods": {"unguided": {"steps": 2}}},
    },
}


def submissions():
    command = ["scontrol", "--oneliner", "show", "jobs"]
    lines = subprocess.run(command, capture_output=True, text=True, check=True).stdout.splitlines()
    return [dict(re.findall(r"(\S+?)=(\S*)", line)) for line in lines]


def test_a_study_survives_a_cancelled_shard_and_equals_a_local_run():
    assert "RISKGEN_TOY_SLURM" in os.environ, "this must never reach a real cluster"
    Path("m.py").write_text(METHOD)
    riskgen("profile", "slurm")
    profile = Path("profiles/slurm/config.yaml")
    names = {"slurm_partition": "main", "gpu_partition": "cards", "gpu_type": "fake"}
    names |= {"max_minutes": "45", "slurm-status-command": "squeue"}
    for key, name in names.items():
        profile.write_text(re.sub(f"# {key}: .*", f"{key}: {name}", profile.read_text()))
    quick = ["--slurm-init-seconds-before-status-checks=1", "--seconds-between-status-checks=1"]

    root, stalled = Path("results/s"), Path("stalled")
    with started("run", write_yaml(STUDY), "--profile", profile.parent, *quick) as run:
        wait_for(lambda: stalled.exists() and stalled.read_text(), run, seconds=400)
        cancelled, card = stalled.read_text().split()
        first_batch = {k: v for k, v in image_times(root).items() if "stalling" in str(k)}
        assert "running" in riskgen("status") and len(first_batch) == 4 and card in ("0", "1")
        # The jobs must keep to the study as it was when the run began.
        write_yaml(STUDY | {"seed": 1})
        subprocess.run(["scancel", cancelled], check=True)
        assert run.wait(600) == 0, Path("run.log").read_text()[-4000:]

    jobs = submissions()
    for job in jobs:
        computes = re.match(
            "rule_(train|predict|embed|screen|generate|attack|score)", job["Comment"]
        )
        expected = ("cards", "gres:gpu:fake:1") if computes else ("main", None)
        assert (job["Partition"], job.get("TresPerJob")) == expected, job
        assert job["NumTasks"] == "1"
    first, second = (job for job in jobs if job["Comment"].startswith("rule_attack"))
    assert (first["JobId"], first["JobState"]) == (cancelled, "CANCELLED")
    assert (first["MinMemoryNode"], second["MinMemoryNode"]) == ("1500M", "3000M")
    assert (first["TimeLimit"], second["TimeLimit"]) == ("00:31:00", "00:45:00")
    tiny = [job for job in jobs if re.search("table|figure|metrics|report|collect", job["Comment"])]
    assert len(tiny) <= 4, "13 tiny jobs share four submissions"

    assert first_batch.items() <= image_times(root).items(), "the shard resumed"
    assert len(samples(root)) == 22 and (root / "report.html").exists()
    assert image_bytes(root) == image_bytes(run_study(STUDY, Path("local")))

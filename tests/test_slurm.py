"""The shipped profile. `make test-slurm` starts a real SLURM around the tests that need one."""

import os
import re
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
from helpers import (
    FASHION,
    ROOT,
    image_bytes,
    image_times,
    riskgen,
    run_study,
    samples,
    started,
    wait_for,
    write_yaml,
)
from snakemake.iocontainers import ResourceList
from snakemake_executor_plugin_slurm.submit_string import get_submit_command
from snakemake_executor_plugin_slurm.utils import set_gres_string

from riskgen.runtime.gpus import is_gpu_job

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
GPU_STUDY = {key: STUDY[key] for key in ("study", "datasets", "classifiers")} | {
    "experiments": {"a": {"targets": "cnn", "images": 4, "methods": ["pgd"]}}
}
QUICK = ["--slurm-init-seconds-before-status-checks=1", "--seconds-between-status-checks=1"]


def submissions():
    command = ["scontrol", "--oneliner", "show", "jobs"]
    lines = subprocess.run(command, capture_output=True, text=True, check=True).stdout.splitlines()
    return [dict(re.findall(r"(\S+?)=(\S*)", line)) for line in lines if "JobId=" in line]


def profile_with(names):
    """The shipped profile, with these lines filled in."""
    riskgen("profile", "slurm")
    profile = Path("profiles/slurm/config.yaml")
    for key, name in names.items():
        profile.write_text(re.sub(f"# {key}: .*", f"{key}: {name}", profile.read_text()))
    return profile.parent


@pytest.mark.parametrize(
    ("gres", "cards"),
    [("gpu:a100:1", " --gres=gpu:a100:1"), ("gpumem:20G", " --gres=gpumem:20G --gpus=1")],
)
def test_gpu_jobs_alone_get_their_own_account_qos_constraint_and_gres(gres, cards):
    names = {"slurm_account": "lab\n  qos: short", "gpu_account": "lab-gpu", "gpu_qos": "gpu-long"}
    profile = profile_with(names | {"gpu_constraint": "a100|h100", "gpu_gres": gres})
    command = [sys.executable, "-m", "snakemake", "-s", ROOT / "Snakefile", "--dry-run"]
    command += ["--profile", profile, "--configfile", write_yaml(GPU_STUDY)]
    output = subprocess.run(command, capture_output=True, text=True, check=True).stdout

    asked = {}
    for rule, line in re.findall(r"(?s)rule (\w+):.*?resources: ([^\n]*)", output):
        pairs = (each.split("=") for each in line.split(", "))
        resources = ResourceList(fromdict={k: int(v) if v.isdecimal() else v for k, v in pairs})
        job = SimpleNamespace(resources=resources, threads=1)
        given = ["run_uuid", "slurm_logfile", "comment_str", "account", "partition", "workdir"]
        call = get_submit_command(job, dict.fromkeys(given, ""))
        options = " ".join(re.findall(r"-C \S+|--qos=\S+", call)) + set_gres_string(job)
        asked[rule] = resources.slurm_account, options, is_gpu_job(resources)
    assert asked["attack"] == ("lab-gpu", f"-C 'a100|h100' --qos=gpu-long{cards}", True)
    assert asked["index_data"] == asked["metrics"] == ("lab", "--qos=short", False)


@pytest.mark.slurm
def test_a_card_asked_for_as_a_gres_reaches_its_job():
    assert "RISKGEN_TOY_SLURM" in os.environ, "this must never reach a real cluster"
    names = {"gpu_gres": "gpu:fake:1", "gpu_constraint": "fast|faster"}
    profile = profile_with(names | {"slurm-status-command": "squeue"})
    before, target = len(submissions()), "results/s/classifiers/cnn"
    study = write_yaml(GPU_STUDY)
    # The stand-in is no real card, so a job that knows it was promised one must refuse the CPU.
    output = riskgen(
        "run", study, target, "--profile", profile, "--retries=0", *QUICK, succeeds=False
    )
    assert "This job was to run on cuda" in output
    asked = [
        (job["Comment"][:10], job.get("TresPerNode"), job.get("TresPerJob"), job["Features"])
        for job in submissions()[before:]
    ]
    assert asked == [
        ("rule_index", None, None, "(null)"),
        ("rule_train", "gres:gpu:fake:1", None, "fast|faster"),
    ]


@pytest.mark.slurm
def test_a_study_survives_a_cancelled_shard_and_equals_a_local_run():
    assert "RISKGEN_TOY_SLURM" in os.environ, "this must never reach a real cluster"
    Path("m.py").write_text(METHOD)
    names = {"slurm_partition": "main", "gpu_partition": "cards", "gpu_type": "fake"}
    profile = profile_with(names | {"max_minutes": "45", "slurm-status-command": "squeue"})
    before = len(submissions())

    root, stalled = Path("results/s"), Path("stalled")
    with started("run", write_yaml(STUDY), "--profile", profile, *QUICK) as run:
        wait_for(lambda: stalled.exists() and stalled.read_text(), run, seconds=400)
        cancelled, card = stalled.read_text().split()
        first_batch = {k: v for k, v in image_times(root).items() if "stalling" in str(k)}
        assert "running" in riskgen("status") and len(first_batch) == 4 and card in ("0", "1")
        # The jobs must keep to the study as it was when the run began.
        write_yaml(STUDY | {"seed": 1})
        subprocess.run(["scancel", cancelled], check=True)
        assert run.wait(600) == 0, Path("run.log").read_text()[-4000:]

    jobs = submissions()[before:]
    for job in jobs:
        computes = re.match(
            "rule_(train|predict|embed|screen|generate|attack|score|diagnose|find_slices)",
            job["Comment"],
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

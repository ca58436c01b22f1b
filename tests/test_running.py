"""Jobs side by side: GPUs, a second run, progress, and causes of failure."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from helpers import FASHION, ROOT, riskgen, started, wait_for, write_yaml

# Two shards wait here until the test lets them go.
METHOD = """
import os, pathlib, time

def waiting(batch, models, settings):
    card = pathlib.Path("busy", os.environ["CUDA_VISIBLE_DEVICES"])
    card.mkdir(parents=True)
    while not pathlib.Path("go").exists():
        time.sleep(0.05)
    card.rmdir()
    return batch.inputs

def dying(batch, models, settings):
    os.kill(os.getpid(), 9)

def failing(batch, models, settings):
    return batch.inputs.mispelt()
"""


@pytest.fixture
def study(fashion_run):
    Path("m.py").write_text(METHOD)

    def written(*functions, **changes):
        weights = str(fashion_run / "classifiers/cnn/model.safetensors")
        methods = {name: {"method": f"python:m.py:{name}"} for name in functions}
        attack = {"targets": "c", "images": 6, "images_per_shard": 2, "methods": methods}
        config = {
            "study": "s",
            "datasets": {"d": FASHION | {"limit": {"val": 20, "test": 40}}},
            "classifiers": {"c": {"model": "builtin:small-cnn", "weights": weights}},
            "experiments": {"e": attack},
        }
        return write_yaml(config | changes)

    return written


FAKE_DRIVER = """#!/bin/sh
case $1 in
  *=driver_version) printf '%s\\n' 580.1 580.1 580.1;;
  *=compute_cap) printf '%s\\n' 8.0 8.0 8.0;;
  *) printf 'GPU-%s\\n' a b c;;
esac
"""


@pytest.fixture
def stand_in_gpus(monkeypatch):
    Path("nvidia-smi").write_text(FAKE_DRIVER)
    Path("nvidia-smi").chmod(0o755)
    monkeypatch.setenv("PATH", f"{Path.cwd()}:{os.environ['PATH']}")
    monkeypatch.setenv("TMPDIR", str(Path.cwd()))
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "GPU-b,GPU-c")


def test_each_job_has_its_own_card_and_a_second_run_is_refused(study, stand_in_gpus):
    file = study("waiting", device="cpu", reserve_gpus=True)
    with started("run", file, "--cores", "8", "--until", "attack") as run:
        wait_for(lambda: len(list(Path().glob("busy/*"))) == 2, run)
        assert {card.name for card in Path("busy").iterdir()} == {"GPU-b", "GPU-c"}
        assert "in use by another run" in riskgen("run", file, succeeds=False)
        assert "running\n0 of 6 images" in riskgen("status", file)
        assert len(list(Path().glob("results/s/logs/attack/*"))) == 2, "the third waits its turn"
        Path("go").touch()
        assert run.wait(120) == 0, Path("run.log").read_text()[-3000:]
    assert "finished\n6 of 6 images" in riskgen("status", "s")


@pytest.mark.skipif(torch.cuda.is_available(), reason="the GPU would be found")
def test_a_job_that_was_promised_a_gpu_fails_without_one(study, stand_in_gpus):
    output = riskgen("run", study("waiting"), "--profile", ROOT / "profiles/local", succeeds=False)
    assert "riskgen: " in output and "To compute on the CPU instead, set `device: cpu`." in output


def test_each_cause_of_failure_ends_up_on_the_terminal(study):
    file = study("dying", "failing")
    Path(file).write_text(Path(file).read_text().replace("images: 6", "images: 2"))
    output = riskgen("run", file, "--keep-going", "--until", "attack", succeeds=False)
    for cause in ("attack was killed", "attack failed in m.py, line 16: AttributeError: 'Tensor'"):
        assert f"riskgen: {cause}" in output and f"Failed: {cause}" in riskgen("status")


def test_planning_for_a_cluster_imports_no_torch_and_needs_no_gpu():
    Path("torch.py").write_text("raise SystemExit('torch was imported')")
    profile = ["--profile", ROOT / "profiles/slurm", "--default-resources", "gpu_type=a100"]
    command = [sys.executable, "-m", "snakemake", "-s", ROOT / "Snakefile", "-n", *profile]
    output = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    requests = [line for line in output.splitlines() if "resources:" in line and "gpu=" in line]
    assert {("gpu=1" in line, "gpu_model=a100" in line) for line in requests} == {
        (True, True),
        (False, False),
    }

"""Jobs side by side: GPUs, a second run, progress, and causes of failure."""

import os
import re
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest
import torch
from filelock import FileLock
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

def resting(batch, models, settings):
    pathlib.Path("pid").write_text(str(os.getpid()))
    time.sleep(600)

def idle(batch, models, settings):
    return batch.inputs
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


def has_ended(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_no_job_outlives_an_interrupted_or_killed_run(study):
    file, pid = study("resting", device="cpu"), Path("pid")

    def heeding_ctrl_c():
        signal.signal(signal.SIGINT, signal.SIG_DFL)

    # The first run forks its jobs. The second has one job left, which gets a process of its own.
    for number, targets in [(signal.SIGINT, ["--until", "attack"]), (signal.SIGKILL, [])]:
        if not targets:
            (log,) = Path("results/s/logs/attack").iterdir()
            targets = [f"results/s/work/attacked/{log.stem}.parquet"]
        with started("run", file, *targets, "--cores", "1", preexec_fn=heeding_ctrl_c) as run:
            wait_for(lambda: pid.exists() and pid.read_text(), run)
            family = [each.pid for each in psutil.Process(run.pid).children(recursive=True)]
            assert int(pid.read_text()) in family
            (os.killpg if number == signal.SIGINT else os.kill)(run.pid, number)
            deadline = time.monotonic() + 20
            while not all(map(has_ended, family)):
                assert time.monotonic() < deadline
                time.sleep(0.05)
            if number == signal.SIGINT:
                assert run.wait(20) == 130
                said = Path("run.log").read_text()
                assert "Interrupted." in said and not re.search("Traceback|Error", said), said
        pid.unlink()


def test_a_printed_command_runs_by_hand_whatever_lies_around(study, monkeypatch):
    for name in ("random", "json", "socket"):
        Path(f"{name}.py").write_text("raise SystemExit('a file of the user was imported')")
    Path("code").mkdir()
    Path("m.py").rename("code/m.py")
    file = Path(study("idle", device="cpu"))
    file.write_text(file.read_text().replace("m.py", "code/m.py"))
    (deep := Path("t" * 150).resolve()).mkdir()
    monkeypatch.setenv("TMPDIR", str(deep))
    output = riskgen("run", file, "--cores", "1", "--until", "attack", "--printshellcmds")
    commands = re.findall(r"\S+ \S+/workflow/scripts/\w+\.py .*", output)
    assert len(commands) == len([*Path("results/s/logs").glob("*/*.log")]) > 3

    (command,) = (each for each in commands if "work/data/d" in each)
    made = Path(command.split()[-1])
    before = (made / "card.json").stat().st_mtime_ns
    with FileLock(made.with_name(".locks") / made.name):
        by_hand = subprocess.Popen(command, shell=True, stderr=subprocess.PIPE, text=True)
        assert "Waiting for another job" in by_hand.stderr.readline()
    assert by_hand.wait(60) == 0 and (made / "card.json").stat().st_mtime_ns > before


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

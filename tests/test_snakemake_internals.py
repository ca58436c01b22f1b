"""Each undocumented thing that riskgen uses of Snakemake, tried on the installed one."""

import inspect
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from helpers import FASHION, riskgen, write_yaml
from snakemake import common

from riskgen.workflow import snakemake_internals as internals

# The rule `b` follows `a`. At its exit, the process prints all that the wrapper says.
SNAKEFILE = """
import atexit, json
from pathlib import Path
from riskgen.workflow.snakemake_internals import Snakemake

S = Snakemake(workflow)
S.limit_locally({"mem_mb": 100, "gpu": 1})
seen = {"typed": S.typed_settings, "files": S.config_files, "words": S.typed_words}

def inputs_of_a(wildcards):
    if config.get("force"):
        S.force(Path("a"))
    seen["default"] = S.default_resource("gpu_type", "a", wildcards)
    return []

def report():
    for name in (
        "in_a_module is_main_process is_dry_run on_cluster deploys_software keeps_going is_silent "
        "is_coloured came_to_run_jobs wanted passed_over"
    ).split():
        seen[name] = getattr(S, name)
    seen["handlers"] = [type(each).__module__ for each in S.log_handlers]
    print(json.dumps(seen, default=lambda x: sorted(x) if isinstance(x, set) else str(x)))

atexit.register(report)

onstart:
    seen["pending"] = S.pending
    S.drop_usual_rate_limit()
    seen["limited"] = bool(workflow.scheduler.job_rate_limiter)

rule b:
    input: "a"
    output: "b"
    resources: mem_mb=500, gpu=4
    shell: "echo {resources.mem_mb} {resources.gpu} > b"

rule a:
    input: inputs_of_a
    output: "a"
    shell: "echo made >> times; touch a"
"""


def snakemake(*options):
    Path("toy.smk").write_text(SNAKEFILE)
    command = [sys.executable, "-m", "snakemake", "-c1", "--scheduler", "greedy", *options]
    command += [] if Path("Snakefile").exists() else ["-s", "toy.smk"]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout.splitlines()[-1])


def test_a_plain_run_and_then_one_with_every_option_and_a_forced_output():
    plain = snakemake()
    assert plain["pending"] == plain["wanted"] == ["a", "b"] and Path("b").read_text() == "100 1\n"
    assert {k for k, v in plain.items() if v is True} == {
        *("is_main_process", "is_coloured", "came_to_run_jobs")
    }
    assert (plain["default"], plain["files"], plain["typed"]) == (None, [], {})

    other = snakemake(
        *("--config", "force=1", "--configfile", write_yaml({"key": 1}), "--keep-going"),
        *("--quiet", "all", "--nocolor", "--resources", "gpu=2", "--logger", "riskgen"),
        *("--default-resources", "gpu_type=a100", "--max-jobs-per-timespan", "50/1s"),
    )
    assert other["pending"] == ["a", "b"] and other["passed_over"] == []
    assert Path("times").read_text() == "made\n" * 2 and Path("b").read_text() == "100 2\n"
    assert other["keeps_going"] and other["is_silent"] and not other["is_coloured"]
    assert other["limited"] and other["default"] == "a100" and other["typed"] == {"force": 1}
    assert [Path(each).name for each in other["files"]] == ["study.yaml"]
    assert "force=1" in other["words"] and "riskgen.workflow.log_handler" in other["handlers"]

    idle = snakemake("--config", "force=1", "--allowed-rules", "b", "--dry-run", "--jobs", "2")
    assert idle["is_dry_run"] and idle["on_cluster"] and not idle["came_to_run_jobs"]


def test_a_module_with_nothing_to_do_and_other_software():
    Path("Snakefile").write_text(
        "module m:\n    snakefile: 'toy.smk'\n    config: {'own': 1}\nuse rule * from m\n"
    )
    for name in "ab":
        Path(name).touch()
    seen = snakemake("--sdm", "apptainer")
    assert seen["in_a_module"] and seen["deploys_software"] and seen["came_to_run_jobs"]
    assert "pending" not in seen


def test_snakemake_still_says_the_words_that_the_log_is_filtered_by():
    assert common.NOTHING_TO_BE_DONE_MSG.startswith(internals.NOTHING_TO_DO)
    files = Path(inspect.getfile(common)).parents[1].rglob("*.py")
    source = "".join(file.read_text("utf-8") for file in files)
    for words in {*internals.WORTH_SAYING, internals.PREAMBLE} - {internals.NOTHING_TO_DO}:
        assert f'"{words}' in source


# A Snakemake that no longer heeds what riskgen adds to `forcefiles`.
DEAF = """
import snakemake.api
from snakemake.dag import DAG

DAG.forcefiles = property(lambda self: set(), lambda self, value: None)
"""


@pytest.mark.parametrize("beside", [[], ["results/s/work/data/other"]], ids=["alone", "beside"])
def test_a_stale_result_that_snakemake_would_keep_stops_the_run(beside, monkeypatch):
    (stale := Path("results/s/work/data/d")).mkdir(parents=True)
    Path("sitecustomize.py").write_text(DEAF)
    monkeypatch.setenv("PYTHONPATH", str(Path.cwd()), prepend=os.pathsep)
    datasets = {"d": FASHION, "other": FASHION}
    models = {name: {"model": "builtin:small-cnn", "dataset": name} for name in datasets}
    file = write_yaml({"study": "s", "datasets": datasets, "classifiers": models})
    output = riskgen("run", file, stale, *beside, succeeds=False)
    assert f"did not plan to make {stale} again" in output

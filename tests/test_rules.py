"""workflow/rules says truly what each job reads, writes and runs, and a user can change it."""

import re
import runpy
import subprocess
import sys
from pathlib import Path

import pytest
from helpers import ODD, ROOT, clothes_folder, riskgen, small_study, write_yaml
from random_weights import save_encoder

from riskgen.planning.plan import make_plan
from riskgen.planning.resources import ON_GPU
from riskgen.steps.context import run_job
from riskgen.steps.jobs import Job
from riskgen.steps.rules import RULES
from riskgen.study.config import Compute
from riskgen.study.load import load_study, read_study_file

TOOL = runpy.run_path(str(ROOT / "tools/rule_graph.py"))
WRITTEN = {name.removesuffix("_html"): rule for name, rule in TOOL["read_rules"]().items()}
STUDIES = [each for each in sorted(ROOT.glob("config/**/*.yaml")) if "resnets" not in each.name]


def test_each_rule_is_the_one_that_the_planner_knows():
    functions = {name: job.function for job in Job.__subclasses__() for name in job.rules}
    assert WRITTEN.keys() == RULES.keys()
    for name, (stage, text, _) in WRITTEN.items():
        assert text.lstrip().startswith('"""')
        assert functions[name].startswith(f"{stage}.") or name == "attack"
        assert f'/ "{RULES[name].output.rstrip("/")}"' in text
        assert ("directory(" in text) == RULES[name].output.endswith("/")
        assert ("gpu=job.one_gpu" if name in ON_GPU | {"index_data"} else "gpu=0") in text
        script = ROOT / "workflow/scripts" / re.search(r'script\("(.*)"', text)[1]
        assert f'main("riskgen.steps.{functions[name]}")' in script.read_text()


def test_the_picture_is_the_rules_own():
    assert TOOL["PAGE"].read_text("utf-8") == TOOL["page_with_picture"](), "run `make format`"


def assert_declared(graph):
    edges = {
        (graph.nodes[k].rule, node.rule)
        for at, node in graph.nodes.items()
        for k in graph.inputs(at)
    }
    assert not {(maker, rule) for maker, rule in edges if maker not in WRITTEN[rule].needs}


@pytest.mark.parametrize("file", STUDIES, ids=lambda file: file.stem)
def test_the_rules_name_all_inputs_of_a_shipped_study(file):
    config = read_study_file(file)
    if file.parent.name == "paper":
        config["miniature"] = True
    assert_declared(make_plan(load_study(config)).graph)


def every_kind_of_job():
    study = small_study(verdicts="verdicts.csv")
    Path("verdicts.csv").write_text(f"sha256,verdict,kind\n{'0' * 64},accept,real\n")
    judge = {"model": "builtin:small-cnn", "train": {"steps": 20}}
    study["datasets"]["d"] = {"path": clothes_folder("photos", 30), "judge": judge, "holder": judge}
    study["classifiers"][ODD]["min_accuracy"] = 0
    study["experiments"]["generate"]["retrain"] |= {"rounds": 2, "train": {"steps": 2}}
    study["experiments"]["generate"]["methods"]["riskydiff"]["conformity"] = 0.1
    study["experiments"]["attack"]["methods"]["conditions"] = {"conditions": "noise"}
    adapt = {"dataset": "d", "encoder": save_encoder(), "steps": 1}
    study["diffusion"]["adapted"] = {"path": "builtin:fashion-ddpm", "adapt": adapt}
    row = {"label": "TAIGen", "experiment": "attack", "method": "taigen"}
    study["figures"] = {"maps": {"title": "Maps", "kind": "gradcam", "rows": [row], "images": 2}}
    return study


def test_each_job_reads_only_the_inputs_that_its_rule_declares():
    """While a job runs, all other jobs' outputs are out of its reach."""
    graph = make_plan(load_study(every_kind_of_job())).graph
    assert_declared(graph)
    places = {output: Path("hidden", str(at)).resolve() for at, output in enumerate(graph.nodes)}
    Path("hidden").mkdir()
    for output in graph.needed(graph.nodes):
        for each in graph.inputs(output):
            places[each].rename(each)
        run_job(graph.nodes[output].job, output, Compute(device="cpu"))
        for each in (output, *graph.inputs(output)):
            each.rename(places[each])
    tried = {node.rule for node in graph.nodes.values()}
    assert RULES.keys() - tried == {"download", "load_classifier", "train_backbone"}


def resources_of(rule, output):
    return re.search(rf"rule {rule}:\n(?: .*\n)*?    resources: (.*)", output)[1].split(", ")


def test_one_rules_resources_can_be_set():
    options = ["--set-resources", "fit_error_predictor:mem_mb=1234", "--dry-run", "--verbose"]
    output = riskgen("run", write_yaml(small_study()), *options)
    assert "mem_mb=1234" in resources_of("fit_error_predictor", output)
    assert "mem_mb=1234" not in resources_of("screen", output)


def test_another_workflow_takes_one_rule_and_changes_it():
    documented = re.findall(
        r"```python\n(module .*?)```", (ROOT / "docs/extending.md").read_text(), re.S
    )
    Path("Snakefile").write_text(documented[1].replace('"riskgen/', f'"{ROOT}/'))
    study = {"study": "pets", "datasets": {"images": {"path": clothes_folder("photos", 5)}}}
    study["classifiers"] = {"c": {"model": "builtin:small-cnn"}}
    study["datasets"]["images"]["judge"] = "none"
    command = [sys.executable, "-m", "snakemake", "--configfile", write_yaml(study), "--cores", "1"]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr[-3000:]
    assert "mem_mb=500" in resources_of("find_twins", done.stdout + done.stderr)
    assert Path("twins.csv").read_text().startswith("file,")

"""The schema, the environment file, and the workflow as a module and as Snakemake's report."""

import json
import re
import subprocess
import sys
import tomllib
from pathlib import Path

import jsonschema
import pytest
import yaml
from helpers import FASHION, ROOT, riskgen, samples, small_study

from riskgen.study.load import read_study_file

SCHEMA = ROOT / "workflow/schemas/config.schema.json"
# One file only changes another study.
STUDIES = [each for each in sorted(ROOT.glob("config/**/*.yaml")) if "resnets" not in each.name]


@pytest.fixture(scope="module")
def validator():
    schema = json.loads(SCHEMA.read_bytes())
    jsonschema.Draft202012Validator.check_schema(schema)
    return jsonschema.Draft202012Validator(schema)


def test_the_shipped_schema_is_the_models_own():
    assert riskgen("schema") == SCHEMA.read_text(), "run `make format`"


@pytest.mark.parametrize("file", STUDIES, ids=lambda file: file.stem)
def test_the_schema_accepts_each_shipped_study(validator, file):
    validator.validate(read_study_file(file))


@pytest.mark.parametrize(
    "row",
    [
        {"pgd": {"epsilon": 0.1}},
        {"pgd": {"steps": [5, "many"]}},
        {"mine": {"method": "taigen", "recipe": "quick"}},
        {"mine": {"method": "pdg"}},
    ],
)
def test_the_schema_refuses_mistakes(validator, row):
    study = small_study()
    assert validator.is_valid(study) and not validator.is_valid(study | {"sead": 1})
    study["experiments"]["attack"]["methods"] = row
    assert not validator.is_valid(study)


def test_the_conda_environment_has_the_tested_version_of_each_dependency():
    def name(requirement):
        return re.split("[<>=]", requirement)[0].lower()

    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    environment = yaml.safe_load((ROOT / "envs/riskgen.yaml").read_text())
    listed = environment["dependencies"][-1]["pip"]
    assert set(listed) <= set(re.split("[;\n]", (ROOT / "constraints.txt").read_text()))
    only_to_plan = {"snakemake", "snakemake-executor-plugin-slurm", "psutil"}
    only_to_plan.add("snakemake-interface-logger-plugins")
    assert {*map(name, listed)} == {*map(name, project["dependencies"])} - only_to_plan
    assert environment["channels"] == ["conda-forge"]


def test_another_workflow_uses_this_one_as_a_module_and_reports_its_tables(fashion_run):
    weights = str(fashion_run / "classifiers/cnn/model.safetensors")
    study = {
        "study": "inner",
        "device": "cpu",
        "datasets": {"d": FASHION | {"limit": {"val": 20, "test": 40}}},
        "classifiers": {"c": {"model": "builtin:small-cnn", "weights": weights}},
        "experiments": {"e": {"targets": "c", "images": 4, "methods": ["pgd"]}},
    }
    Path("study.yaml").write_text(yaml.safe_dump(study))
    documented = re.search(
        r"```python\n(module .*?)```", (ROOT / "docs/extending.md").read_text(), re.S
    )
    Path("Snakefile").write_text(documented[1].replace('"riskgen/', f'"{ROOT}/'))
    for options in (["--cores", "2"], ["--report", "report.html"]):
        command = [sys.executable, "-m", "snakemake", "--configfile", "study.yaml", *options]
        done = subprocess.run(command, capture_output=True, text=True, check=False)
        assert done.returncode == 0, done.stderr[-3000:]
    assert len(samples(Path("results/inner"))) == 4
    page = Path("report.html").read_text("utf-8")
    assert "e-results.csv" in page and "success-vs-distortion.png" in page

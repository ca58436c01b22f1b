import copy
import re
import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from helpers import ROOT
from snakemake.utils import update_config

from riskgen.errors import UserError
from riskgen.planning.plan import make_plan
from riskgen.study.load import load_study, read_study_file

DEMO = read_study_file(ROOT / "config/config.yaml")


def changed(place, value):
    config = copy.deepcopy(DEMO)
    *parents, last = place.split(".")
    holder = config
    for key in parents:
        holder = holder[key]
    holder[last] = value
    return config


@pytest.mark.parametrize(
    ("place", "value", "message"),
    [
        ("sead", 1, "unknown key 'sead'. Did you mean 'seed'?"),
        (
            "classifiers.cnn.wieghts",
            "x",
            "classifiers.cnn: unknown key 'wieghts'. Did you mean 'weights'?",
        ),
        (
            "experiments.attack.methods.pgd.epss",
            1,
            "methods.pgd: unknown key 'epss'. Did you mean 'eps'?",
        ),
        (
            "experiments.attack.methods.pgd.eps",
            8,
            "methods.pgd.eps: write it as a share of the pixel range, like 8/255",
        ),
        ("experiments.attack.methods.pgd.eps", "0,03", "'0,03' is not a number"),
        ("experiments.attack.methods.pdg", {}, "unknown method 'pdg'. Did you mean 'pgd'?"),
        ("experiments.attack.methods.taigen.recipe", "papr", "Did you mean 'paper'?"),
        ("experiments.attack.methods.taigen.window", [55, 80], "must count down"),
        ("experiments.attack.methods.taigen.diffusion", "dpm", "Did you mean 'ddpm'?"),
        (
            "experiments.attack.methods.riskydiff",
            {},
            "belongs in an experiment with `per_category`",
        ),
        ("experiments.attack.targets", ["cn"], "Did you mean 'cnn'?"),
        ("experiments.attack.retrain", {"methods": ["pdg"]}, "'pdg' is not defined"),
        ("experiments.generate.per_category", 10**6, "at most 5,000,000 images"),
        ("classifiers.cnn.classes", [False, True], "put the name in quotes"),
        ("classifiers.cnn.weights", "nowhere.pt", "nowhere.pt does not exist"),
        ("datasets.fashion.judge", "cnn", "cannot be a target as well"),
        ("datasets.fashion.categories", ["sandle"], "Did you mean 'sandal'?"),
        ("study", "../up", "it names a folder"),
    ],
)
def test_mistakes_are_named_before_any_job(place, value, message):
    with pytest.raises(UserError, match=re.escape(message)):
        plan = make_plan(load_study(changed(place, value)))
        plan.graph.check(plan.targets)


def test_numbers_as_people_type_them():
    rows = yaml.safe_load("{pgd: {eps: 8/255, step_size: 1e-4}, mifgsm: }")
    methods = load_study(changed("experiments.attack.methods", rows)).experiments["attack"].methods
    assert (methods["pgd"].settings.eps, methods["pgd"].settings.step_size) == (8 / 255, 1e-4)


def test_a_repeated_key_is_refused():
    Path("study.yaml").write_text("methods:\n  taigen: {t: 1}\n  taigen: {t: 2}\n")
    with pytest.raises(UserError, match=r"'taigen' is repeated[\s\S]*line 3"):
        read_study_file(Path("study.yaml"))


def test_sweeps_make_rows_and_equal_rows_share_images():
    rows = {
        "taigen": {
            "diffusion": "ddpm",
            "recipe": "paper",
            "eps": ["4/255", "8/255"],
            "window": [70, 60],
        },
        "same": {"method": "taigen", "diffusion": "ddpm", "recipe": "paper", "window": "70-60"},
    }
    plan = make_plan(load_study(changed("experiments.attack.methods", rows)))
    assert list(plan.study.experiments["attack"].methods) == [
        "taigen eps=4/255",
        "taigen eps=8/255",
        "same",
    ]
    assert len(plan.graph.of_rule("attack")) == 2


def test_planning_and_reporting_import_no_torch():
    code = (
        "import sys, riskgen.workflow, riskgen.cli, riskgen.planning.resources,"
        " riskgen.steps.report.collect, riskgen.steps.score.measure,"
        " riskgen.steps.report.page.render, riskgen.steps.report.figures;"
        "sys.exit('torch' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


@pytest.mark.parametrize("file", sorted(ROOT.glob("config/**/*.yaml")), ids=lambda file: file.stem)
def test_shipped_studies_are_valid(file):
    config = read_study_file(file)
    if "only" in config:  # an overlay on TAIGen's study
        overlay, config = config, read_study_file(ROOT / "config/paper/taigen.yaml")
        update_config(config, overlay)
    assert make_plan(load_study(config)).targets

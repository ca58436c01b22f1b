"""A user's imports resolve alike everywhere, riskgen's never find their files, and edits count."""

import importlib.util
import sys
from pathlib import Path

import pytest
import torch
from helpers import CPU, clothes_folder, riskgen, run_study, write_yaml

from riskgen.models.cards import ClassifierCard
from riskgen.models.classifier import Classifier
from riskgen.planning.plan import make_plan
from riskgen.runtime.files import signature
from riskgen.runtime.user_code import load_python
from riskgen.study.load import load_study

MODEL = """
import importlib, importlib.util, runpy, sys, torch
{before}
class Net(torch.nn.Module):
    def forward(self, x):
        {within}
        return blocks.GAIN * x.flatten(1)[:, 400:403]
"""
BY_PATH = """spec = importlib.util.spec_from_file_location("b", "lib/" + "blocks.py")
spec.loader.exec_module(blocks := importlib.util.module_from_spec(spec))"""
WAYS = {
    "sys.path": ("sys.path.insert(0, 'lib'); import blocks", ""),
    "import_module": ("blocks = importlib.import_module('lib.' + 'blocks')", ""),
    "by path": (BY_PATH, ""),
    "exec": ("exec(open('lib/blocks.py').read()); blocks = sys.modules[__name__]", ""),
    "in forward": ("sys.path.append('lib')", "import blocks"),
}


def write(name, text):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text(text)


def study(model):
    entry = {"model": model, "min_accuracy": 0, "check_preprocessing": False}
    return {
        "study": "s",
        "datasets": {"d": {"path": "d", "judge": "none"}},
        "classifiers": {"c": entry},
    }


@pytest.mark.parametrize("way", WAYS)
def test_an_edit_is_noticed_however_the_file_is_reached(way):
    def prepared():
        folder = run_study(study("python:net.py:Net"), rules=["predict"]) / "classifiers/c"
        answer = Classifier.load(folder, CPU)(torch.ones(1, 3, 28, 28))
        return ClassifierCard.read(folder), answer.max().item()

    clothes_folder("d", 3)
    write("net.py", MODEL.format(before=WAYS[way][0], within=WAYS[way][1]))
    write("lib/blocks.py", "GAIN = 1")
    path, (before, answer) = list(sys.path), prepared()
    assert answer == 1 and sys.path == path and prepared()[0].sha256 == before.sha256
    assert set(before.watched) == {Path("net.py"), Path("lib/blocks.py")}
    write("lib/blocks.py", "GAIN = 20")
    assert any(signature(file) != then for file, then in before.watched.items())
    after, answer = prepared()
    assert answer == 20 and after.sha256 != before.sha256


def test_each_file_gets_its_own_neighbours_and_riskgen_none_of_them():
    for name in "ab":
        write(f"{name}/net.py", "from parts import NAME\nfrom models.blocks import SHARED")
        write(f"{name}/parts.py", f"NAME = '{name}'")
    write("models/blocks.py", "SHARED = 1")
    write("unasked.py", "")
    assert [load_python(Path(each, "net.py"), "NAME") for each in "aba"] == list("aba")
    assert load_python(Path("a/net.py"), "SHARED") == 1
    assert importlib.util.find_spec("unasked") is None


def test_a_folder_put_first_on_the_path_comes_before_the_files_own():
    write("lib/layers.py", "NAME = 'lib'")
    write("layers.py", "NAME = 'beside'")
    write("net.py", "import sys\nsys.path.insert(0, 'lib')\nfrom layers import NAME")
    assert load_python(Path("net.py"), "NAME") == "lib"


def test_a_library_that_the_user_calls_finds_their_classes():
    write("models/blocks.py", "class Block: ...")
    write("net.py", "import pickle\nfound = pickle.loads(b'cmodels.blocks\\nBlock\\n.')")
    assert load_python(Path("net.py"), "found").__name__ == "Block"


def test_run_check_and_test_import_alike_and_leave_stray_files_alone():
    clothes_folder("d", 4)
    for name in ("random", "statistics", "scipy", "timm"):
        write(f"{name}.py", "open('stray', 'w').close()")
    write("models/blocks.py", "from torch.nn import Flatten, Linear, Sequential")
    write(
        "code/net.py",
        "from models.blocks import *\ndef build(): return Sequential(Flatten(), Linear(2352, 3))",
    )
    torch.save({"1.weight": torch.zeros(3, 2352), "1.bias": torch.arange(3.0)}, "w.pt")
    config = study("python:code/net.py:build")
    config["classifiers"]["c"] |= {"weights": "w.pt", "check_preprocessing": True}
    table = make_plan(load_study(config)).graph.root / "tables/classifiers.csv"
    riskgen("check", write_yaml(config), table)
    riskgen("run", "study.yaml", table, "--cores", "1")
    assert "fixed 0, broke 0" in riskgen("test", "study.yaml", "--weights", "w.pt")
    assert not Path("stray").exists()

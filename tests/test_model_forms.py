"""The registry of forms, and what loading a model may ask of torch and of the device."""

import re
import subprocess
import sys

import pytest
import torch
import torchscript as jit
from helpers import CPU, ROOT, clothes_folder, run_study
from torch import nn
from torch._subclasses import FakeTensorMode
from torch.torch_version import TorchVersion

from riskgen.data.view import View
from riskgen.models.cards import ClassifierCard, Conventions, Network
from riskgen.models.classifier import Classifier
from riskgen.models.networks import build
from riskgen.runtime.devices import Hardware
from riskgen.study.forms import FORMS, Form

pytestmark = pytest.mark.filterwarnings("ignore:.*torch.jit")
VIEW = View(size=(8, 8))
WITHOUT_TORCHSCRIPT = """
import sys, torch, torchvision, cleanfid.resize
for name in ("torch.jit._fuser", "torch.jit._script", "torch.jit._serialization"):
    sys.modules[name] = None
del torch._C.JITException
import riskgen.evaluation.inception, riskgen.models.gradcam, riskgen.models.saving
from riskgen.models.cards import Conventions, Network
from riskgen.models.classifier import Classifier
from riskgen.models.networks import build
network = build(Network(model="builtin:small-cnn"))[0]
model = Classifier(network, Conventions(view={"size": (28, 28)}))
model.try_out(torch.rand(2, 3, 28, 28))
"""


def test_a_new_form_needs_only_a_row_and_a_builder(monkeypatch):
    monkeypatch.setitem(FORMS, "zoo", Form("networks:builtin_model", small=True))
    study = {
        "study": "s",
        "datasets": {"d": {"path": clothes_folder("d", 10), "judge": "none"}},
        "classifiers": {"c": {"model": "zoo:small-cnn", "train": {"steps": 1}, "min_accuracy": 0}},
    }
    card = ClassifierCard.read(run_study(study, rules=["predict"]) / "classifiers/c")
    assert card.trained_here and card.conventions.view.size == (28, 28)


def test_the_manual_lists_every_form():
    listed = re.findall(r"^\| `(\w+):", (ROOT / "docs/models.md").read_text("utf-8"), re.MULTILINE)
    assert set(FORMS) <= set(listed)


def test_other_models_load_without_torchscripts_names():
    subprocess.run([sys.executable, "-c", WITHOUT_TORCHSCRIPT], check=True)


@pytest.mark.filterwarnings("ignore:.*non-meta parameter")
@pytest.mark.parametrize("frozen", [True, False])
def test_a_torchscript_model_moves_with_its_constants(frozen):
    network = nn.Sequential(nn.Conv2d(3, 4, 8, bias=False), nn.Flatten()).eval()
    traced = jit.trace(network, torch.rand(1, 3, 8, 8))
    (jit.freeze(traced) if frozen else traced).save("m.pt")
    module = build(Network(model="export:m.pt"))[0].requires_grad_(False)
    Classifier(module, Conventions(view=VIEW)).on(Hardware(torch.device("meta"), CPU.settings))
    constants = module.program.code_with_constants[1].const_mapping.values()
    tensors = [*module.parameters(), *constants]
    assert len(tensors) == 1 and all(each.is_meta and not each.requires_grad for each in tensors)


@pytest.mark.parametrize(
    ("device", "version", "channels_last"),
    [
        ("cpu", "2.13.0", True),
        ("cuda", "2.13.1+cu130", False),
        ("cuda", "2.14.0", True),
    ],
)
def test_channels_last_is_used_only_where_its_gradients_are_right(
    device, version, channels_last, monkeypatch
):
    monkeypatch.setattr(torch, "__version__", TorchVersion(version))
    classifier = Classifier(nn.Flatten(), Conventions(view=VIEW, channels_last=True))
    given = []
    classifier.network.register_forward_pre_hook(lambda _, inputs: given.extend(inputs))
    with FakeTensorMode():
        classifier.mean = classifier.std = torch.empty(1, 3, 1, 1, device=device)
        images = torch.empty(2, 3, 8, 8, device=device, memory_format=torch.channels_last)
        classifier.outputs(images)
    assert given[0].is_contiguous() != channels_last

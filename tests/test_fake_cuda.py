"""The methods, the judge and training on fake CUDA tensors, and the demo beside a stand-in card."""

import os
from pathlib import Path

import pytest
import torch
import transformers
import yaml
from fake_cuda import FakeCuda, FakeTensor, replace_tensors
from helpers import CPU, ROOT, apply, riskgen, samples, write_yaml
from random_weights import save_encoder

from riskgen.data.layouts.fashion import NAMES
from riskgen.data.loader import Images
from riskgen.data.view import View
from riskgen.methods.interface import Models
from riskgen.models.adapted import Adapted
from riskgen.models.adapter_encoder import Features
from riskgen.models.cards import Conventions
from riskgen.models.classifier import Classifier
from riskgen.models.compact import EMBED_WIDTH
from riskgen.models.ddpm import Ddpm
from riskgen.models.probe import Probe
from riskgen.models.unclip import Unclip
from riskgen.runtime.devices import Hardware
from riskgen.steps.origins import BUILTIN
from riskgen.study.adapters import ADAPTER_CARD, EMBEDDING_WIDTH, Adaptation, AdapterCard
from riskgen.study.config import Compute
from riskgen.study.training import Training
from riskgen.training.adapters import train_adapter
from riskgen.training.classifiers import train_classifier

CUDA = Hardware(torch.device("cuda:0"), Compute(precision="float32", batch_size=4))
ONE = {"steps": 1}
METHODS = {
    "riskydiff": {"steps": 2, "scale": 3, "finishing_steps": 1},
    "unguided": ONE,
    "floor": ONE | {"iterations": 1},
    "taigen": {"iterations": 1},
    "reconstruction": {},
    "spsa": ONE | {"probes": 2},
    "bsr": ONE | {"copies": 2},
} | dict.fromkeys(["warp", "pgd", "mifgsm", "adamsi"], ONE)


@pytest.fixture
def cuda(monkeypatch):
    monkeypatch.setattr(torch.nn.Module, "_apply", replace_tensors)
    # A fake tensor's own `tolist` would pass by the mode that makes the values up.
    monkeypatch.setattr(FakeTensor, "tolist", torch.Tensor.tolist)
    return FakeCuda()


def test_a_tensor_that_was_left_on_the_cpu_is_refused(cuda):
    with cuda, pytest.raises(RuntimeError, match=r"(?i)device"):
        torch.ones(2, device="cuda") + torch.ones(2)


@pytest.mark.parametrize("method", METHODS)
def test_a_method_keeps_its_tensors_on_the_card(method, cuda, fashion_run, clothes):
    generates = method in ("riskydiff", "unguided", "floor")
    with cuda:
        models = Models(classifier=Classifier.load(fashion_run / "classifiers/cnn", CUDA))
        inputs, labels = (each[:2].to(CUDA.device) for each in clothes)
        if generates:
            models.backbone = Unclip(BUILTIN / "fashion-unclip", CUDA)
            inputs = torch.ones(2, EMBED_WIDTH, device=CUDA.device)
            models.text_embeds = torch.ones(10, EMBED_WIDTH, device=CUDA.device)
        elif method in ("taigen", "reconstruction"):
            models.ddpm = Ddpm(BUILTIN / "fashion-ddpm", CUDA)
        with torch.no_grad():
            images = apply(method, models, inputs, labels, **METHODS[method])
    assert images.is_cuda and images.shape[:2] == (2, 3)


def test_an_adapter_keeps_its_tensors_on_the_card(cuda, fashion, fashion_run, clothes):
    ddpm, folder, encoder = BUILTIN / "fashion-ddpm", Path(), Path(save_encoder())
    card = AdapterCard(base="-", encoder="-", size=28, grey=True, prompts=NAMES)
    Path(ADAPTER_CARD).write_text(card.model_dump_json())
    images, settings = Images(fashion.rows("train", limit=20)), Adaptation(dataset="d", steps=1)
    taught = images, Features(encoder, CPU), torch.arange(20) % 10, settings, 0
    train_adapter(Ddpm(ddpm, CPU), *taught, CPU, folder, Path("scratch"))
    with cuda, torch.no_grad():
        models = Models(classifier=Classifier.load(fashion_run / "classifiers/cnn", CUDA))
        models.backbone = Adapted(folder, CUDA, ddpm, encoder)
        real, labels = (each[:2].to(CUDA.device) for each in clothes)
        for inputs in (real, real.new_zeros(2, 0), real.new_zeros(2, EMBEDDING_WIDTH)):
            assert apply("unguided", models, inputs, labels, **ONE).is_cuda


def test_the_judge_keeps_its_tensors_on_the_card(cuda, clothes):
    config = transformers.Dinov2Config(hidden_size=8, num_hidden_layers=1, num_attention_heads=1)
    probe = Probe(transformers.Dinov2Model(config), 8, Path())
    with cuda, torch.no_grad():
        judge = Classifier(probe, Conventions(view=View(size=(28, 28)))).on(CUDA)
        with probe.remembering(Path("cache")):
            answers = [judge(clothes[0][:2].to(CUDA.device)) for _ in range(2)]
    assert all(each.is_cuda and len(each) == 2 for each in answers)


@pytest.mark.parametrize("changes", [{}, {"mixup": 1.0, "augment": "domainbed"}])
def test_training_keeps_its_tensors_on_the_card(changes, cuda, fashion_run, fashion):
    with cuda:
        classifier = Classifier.load(fashion_run / "classifiers/cnn", CUDA)
        cuda.trained = list(classifier.network.parameters())
        recipe = Training(steps=2, batch_size=4, **changes)
        train_classifier(classifier, fashion.rows("train", limit=8), recipe, 0, CUDA)
    assert all(weight.is_cuda for weight in classifier.network.parameters())


# Makes torch count one card, unless it is hidden. As with a real one, a process that has asked
# for it leaves it unusable in its forks. Any use fails here, since there is no driver.
STAND_IN_CARD = """
import os, sys

class AddsACard:
    def find_spec(self, name, path, target=None):
        if name != "torch.cuda":
            return None
        sys.meta_path.remove(self)
        count = lambda: int(os.environ.get("CUDA_VISIBLE_DEVICES") != "")
        sys.modules["torch"]._C._cuda_getDeviceCount = count
        with open("saw-a-card", "a") as file:
            print(count(), file=file)

sys.meta_path.insert(0, AddsACard())
"""


def test_the_demo_runs_on_the_cpu_beside_a_card(monkeypatch):
    Path("site").mkdir()
    Path("site/sitecustomize.py").write_text(STAND_IN_CARD)
    monkeypatch.setenv("PYTHONPATH", str(Path("site").resolve()), prepend=os.pathsep)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0")
    demo = yaml.safe_load((ROOT / "config/config.yaml").read_text()) | {"device": "cpu"}
    demo["datasets"]["fashion"]["limit"] = {"train": 200, "val": 60, "test": 30}
    for classifier in demo["classifiers"].values():
        classifier |= {"train": {"steps": 5}, "min_accuracy": 0}
    generate, attack = demo["experiments"].values()
    generate |= {"per_category": 1, "targets": ["cnn"]}
    generate["methods"]["riskydiff"] |= {"steps": 2, "pilot_images": 2}
    generate["methods"]["floor"] |= {"steps": 2, "iterations": 1, "retakes": 2}
    generate["retrain"] |= {"seeds": 1, "keep": "all", "train": {"steps": 2}}
    attack["images"] = 2
    riskgen("run", write_yaml(demo), "--cores", "1")
    assert set(Path("saw-a-card").read_text().split()) == {"0"}
    assert samples(Path("results/demo"))["method"].nunique() == 8
    assert Path("results/demo/report.html").exists()

import argparse
import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import timm
import torch
import torchvision
import transformers
from helpers import CPU, clothes_folder, index, make_files, picture, run_study, samples
from safetensors.torch import load_file, save_file
from torchcam.methods import GradCAM

from riskgen.data.view import View
from riskgen.errors import UserError
from riskgen.models.architectures import ARCHITECTURES
from riskgen.models.cards import Conventions, Network
from riskgen.models.class_order import match_classes
from riskgen.models.classifier import Classifier
from riskgen.models.gradcam import find_layer, gradcam, unit_range
from riskgen.models.networks import build, resize_head
from riskgen.planning.plan import make_plan
from riskgen.runtime.tensors import to_tensor
from riskgen.study.load import load_study

CLASSES = [
    "T-shirt",
    "trousers",
    "pullover",
    "dress",
    "coat",
    "sandal",
    "shirt",
    "sneaker",
    "bag",
    "ankle boot",
]
MODEL_FILE = """
import torch
from safetensors.torch import load_file
from riskgen.models.architectures import small_cnn

def bare():
    return small_cnn()

def loaded():
    model = small_cnn()
    model.load_state_dict(load_file("own.safetensors"))
    return model.train()

def softmax():
    return torch.nn.Sequential(loaded(), torch.nn.Softmax(1))

class OneLogit(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.inner = loaded()

    def forward(self, x):
        logits = self.inner(x)
        return logits[:, 1] - logits[:, 8]  # trousers against bag

class Sigmoid(OneLogit):
    def forward(self, x):
        return torch.sigmoid(super().forward(x))

def partly():
    model = loaded()
    model[-1].reset_parameters()
    return model

class Detached(OneLogit):
    def forward(self, x):
        return self.inner(x).detach()
"""
HALF = {"mean": [0.5] * 3, "std": [0.5] * 3}


@pytest.fixture
def own(fashion_run):
    """A user's model file and weights, and a study that attacks it on three of its classes."""
    Path("model.py").write_text(MODEL_FILE)
    save_file(load_file(fashion_run / "classifiers/cnn/model.safetensors"), "own.safetensors")
    clothes_folder("photos", per_class=12)

    def run(categories=None, method="pgd", **classifier):
        settings = (
            {"eps": "16/255"}
            if method == "pgd"
            else {"recipe": "paper", "t": 3, "window": 2, "iterations": 2}
        )
        study = {
            "study": "own",
            "datasets": {"d": {"path": "photos", "judge": "none", "categories": categories}},
            "classifiers": {"mine": {"classes": CLASSES, **HALF} | classifier},
            "diffusion": {"ddpm": "builtin:fashion-ddpm"},
            "experiments": {"e": {"targets": "mine", "images": 6, "methods": {method: settings}}},
        }
        return run_study(study)

    return run


def accuracy(root):
    records = pd.read_parquet(root / "work/predictions/mine.parquet")
    return (records["label"] == records["prediction"]).mean()


@pytest.mark.parametrize("form", ["weights", "loads itself", "probabilities", "export"])
def test_own_models_run_under_taigen(own, form):
    classifier = {
        "weights": {"model": "python:model.py:bare", "weights": "own.safetensors"},
        "loads itself": {"model": "python:model.py:loaded"},
        "probabilities": {"model": "python:model.py:softmax"},
        "export": {"model": "export:model.pt2"},
    }[form]
    if form == "export":
        network = build(Network(model="python:model.py:loaded"))[0].eval()
        torch.export.save(torch.export.export(network, (torch.zeros(4, 3, 28, 28),)), "model.pt2")
    root = own(method="taigen", **classifier)
    assert accuracy(root) > 0.8
    assert not list(root.glob("classifiers/*/model.safetensors")), "nothing may be trained"
    assert samples(root)["zero_gradients"].sum() == 0


def test_a_model_that_loads_itself_is_watched_and_never_half_random(own):
    def prepared():
        study = {
            "study": "s",
            "datasets": {"d": "photos"},
            "classifiers": {"c": "python:model.py:loaded"},
        }
        plan = make_plan(load_study(study))
        return plan.graph.stamp(plan.graph.output("train_classifier", "c"))

    def made():
        return samples(own(model="python:model.py:loaded"))["sha256"].tolist()

    job, images, weights = prepared(), made(), load_file("own.safetensors")
    save_file(
        weights | {"4.weight": weights["4.weight"] + 0.01 * torch.randn(10, 1568)},
        "own.safetensors",
    )
    assert prepared() != job and not set(made()) & set(images)
    with pytest.raises(UserError, match="leaves others random"):
        own(model="python:model.py:partly")


def test_timm_checkpoints_of_another_size_and_with_two_heads():
    name = "deit_tiny_distilled_patch16_224"
    save_file(timm.create_model(name, img_size=32, num_classes=3).state_dict(), "deit.safetensors")
    network = build(Network(model=f"timm:{name}", weights="deit.safetensors", size=(32, 32)))[0]
    assert network.eval()(torch.zeros(1, 3, 32, 32)).shape == (1, 3)


@pytest.mark.parametrize("name", ["OneLogit", "Sigmoid"])
def test_one_output(own, name):
    root = own(["bag", "trousers"], model=f"python:model.py:{name}", classes=None)
    assert accuracy(root) > 0.9
    assert set(samples(root)["prediction_name"]) <= {"bag", "trousers"}


def test_a_wrong_class_order_is_named(own):
    swapped = [{"bag": "trousers", "trousers": "bag"}.get(name, name) for name in CLASSES]
    with pytest.raises(UserError, match=r"class order looks wrong.*'trousers' for 'bag'"):
        own(model="python:model.py:bare", weights="own.safetensors", classes=swapped)


def test_a_forgotten_normalisation_is_named(own):
    with pytest.raises(UserError, match=r"has no `mean` and `std`.*\n    mean: \[0.5, 0.5, 0.5\]"):
        own(model="python:model.py:bare", weights="own.safetensors", mean=None, std=None)


def test_a_model_without_gradients_stops_the_study(own):
    with pytest.raises(UserError, match="gives no gradients"):
        own(model="python:model.py:Detached")


class AttributeDict(dict):
    pass


class Trap:
    def __reduce__(self):
        return os.mkdir, ("ran",)


def prefixed(prefix, state):
    return {prefix + name: tensor for name, tensor in state.items()}


def domainbed(state):
    trunk = {k: v for k, v in state.items() if not k.startswith("fc.")}
    head = {k[3:]: v for k, v in state.items() if k.startswith("fc.")}
    parts = [
        ("featurizer.network.", trunk),
        ("network.0.network.", trunk),
        ("classifier.", head),
        ("network.1.", head),
    ]
    weights = {k: v for prefix, part in parts for k, v in prefixed(prefix, part).items()}
    return {"model_dict": weights, "model_hparams": {"lr": np.float64(5e-5)}, "args": {}}


WRAPPERS = {
    "state dict": lambda state: state,
    "data parallel": lambda state: {"state_dict": prefixed("module.", state), "best": 1},
    "compiled": lambda state: {"model": prefixed("_orig_mod.", state), "optimizer": {"state": {}}},
    "lightning": lambda state: {
        "state_dict": prefixed("net.", state) | {"loss.weight": torch.ones(7)},
        "hyper_parameters": AttributeDict(lr=1, args=argparse.Namespace(path=Path("x"))),
    },
    "domainbed": domainbed,
    "robustbench": lambda state: prefixed("model.", state) | {"normalize.mean": torch.ones(3)},
}


@pytest.fixture(scope="module")
def resnet_state():
    return torchvision.models.resnet18(num_classes=7).state_dict()


@pytest.mark.parametrize("kind", WRAPPERS)
def test_checkpoints(kind, resnet_state):
    torch.save(WRAPPERS[kind](resnet_state), "file.ckpt")
    loaded = build(Network(model="torchvision:resnet18", weights="file.ckpt"))[0].state_dict()
    assert all(loaded[name].equal(tensor) for name, tensor in resnet_state.items())


def test_pickled_code_never_runs_and_wrong_files_are_named(resnet_state):
    def message(content, model="torchvision:resnet18"):
        torch.save(content, "file.pt")
        with pytest.raises(UserError, match=r"file\.pt") as raised:
            build(Network(model=model, weights="file.pt"))
        return str(raised.value)

    assert "running code" in message({"state_dict": resnet_state, "extra": Trap()})
    assert not Path("ran").exists()
    assert "state_dict()" in message(torch.nn.Linear(1, 1))
    assert "missing (layer1.2" in message(resnet_state, "torchvision:resnet34")
    assert "is [64, 1, 7, 7], not [64, 3, 7, 7]" in message(
        resnet_state | {"conv1.weight": torch.zeros(64, 1, 7, 7)}
    )
    assert "left over" in message(resnet_state | {"layer4.2.conv1.weight": torch.zeros(1)})
    Path("page.pt").write_text("<html>")
    with pytest.raises(UserError, match=r"page\.pt"):
        build(Network(model="torchvision:resnet18", weights="page.pt"))


def test_preprocessing_is_what_each_library_declares():
    image = picture(0, 16).resize((300, 413))
    processor = transformers.ConvNextImageProcessor(size={"shortest_edge": 224}, crop_pct=0.875)
    processor.save_pretrained("hf")
    config = transformers.ResNetConfig(embedding_size=8, hidden_sizes=[8], depths=[1])
    transformers.ResNetForImageClassification(config).save_pretrained("hf")
    timm_config = timm.data.resolve_model_data_config(timm.create_model("resnet18.a1_in1k"))
    weights = torchvision.models.MobileNet_V2_Weights.IMAGENET1K_V2
    for network, theirs in [
        (
            Network(model="hf:hf", origin="hf"),
            processor(image, return_tensors="pt").pixel_values[0],
        ),
        (Network(model="timm:resnet18.a1_in1k"), timm.data.create_transform(**timm_config)(image)),
        (
            Network(model="torchvision:mobilenet_v2", variant="IMAGENET1K_V2"),
            weights.transforms()(image),
        ),
    ]:
        d = build(network)[1]
        view = View(
            size=d.size,
            short_side=d.short_side,
            interpolation=d.interpolation,
            on_tensors=network.model == "hf:hf",
        )
        pixels = to_tensor(view(image)[None].copy(), CPU.device)[0]
        ours = torchvision.transforms.functional.normalize(pixels, d.mean, d.std)
        assert (ours - theirs).abs().max() < 1e-4


def test_a_1000_way_model_on_named_folders():
    data = index(make_files("d", ["goldfish/1.png", "Tabby_cat/1.png"])).card
    columns, names = match_classes(data, 1000, None, None)
    assert columns[:3] == [281, 1, 0] and sorted(columns) == list(range(1000))
    assert names[:3] == ["Tabby cat", "goldfish", "tench"]
    numbered = index(make_files("f", ["207/1.png", "281/1.png"])).card
    assert match_classes(numbered, 1000, None, None)[0][:2] == [207, 281]
    with pytest.raises(UserError, match="could be the model's output 134, 517"):
        match_classes(index(make_files("e", ["crane/1.png", "tench/1.png"])).card, 1000, None, None)


def wrapped(network, side):
    return Classifier(network, Conventions(view=View(size=(side, side)))).requires_grad_(False)


def test_gradcam_matches_torchcam():
    torch.manual_seed(0)
    network, images = torchvision.models.resnet18(num_classes=4).eval(), torch.rand(2, 3, 128, 128)
    with GradCAM(network, "layer4") as extractor:
        (theirs,) = extractor([1, 3], network(images))
    theirs = unit_range(torch.nn.functional.interpolate(theirs[:, None], 128, mode="bilinear"))
    assert torch.allclose(
        gradcam(wrapped(network, 128), images, torch.tensor([1, 3])), theirs, atol=1e-3
    )


def test_gradcam_of_a_single_logit_shows_both_classes():
    network = torch.nn.Sequential(
        torch.nn.Conv2d(3, 1, 1, bias=False), torch.nn.AdaptiveAvgPool2d(1), torch.nn.Flatten()
    )
    network[0].weight.data = torch.tensor([1.0, 0, -1]).view(1, 3, 1, 1)
    image = torch.zeros(1, 3, 8, 8)
    image[:, 0, :2], image[:, 2, 4:] = 1, 1  # red speaks for class 1, and more blue for class 0
    classifier = wrapped(network, 8)
    assert classifier(image).diff().item() == network(image).item() < 0
    for label, channel in [(0, 2), (1, 0)]:
        assert gradcam(classifier, image, torch.tensor([label]))[0, 0].equal(image[0, channel])


def test_gradcam_finds_its_layer_in_transformers():
    sizes = {
        "hidden_size": 16,
        "num_hidden_layers": 2,
        "num_attention_heads": 2,
        "intermediate_size": 16,
    }
    torchvision_vit = torchvision.models.VisionTransformer(32, 8, 2, 2, 16, 16, num_classes=3)
    torch.nn.init.normal_(torchvision_vit.heads.head.weight)
    for network, layer in [
        (
            timm.models.VisionTransformer(32, 8, embed_dim=16, depth=2, num_heads=2),
            "blocks.1.norm1",
        ),
        (torchvision_vit, "encoder_layer_1.ln_1"),
        (
            transformers.ViTForImageClassification(
                transformers.ViTConfig(image_size=32, patch_size=8, **sizes)
            ),
            "1.layernorm_before",
        ),
    ]:
        classifier, images = wrapped(network, 32), torch.rand(4, 3, 32, 32)
        assert find_layer(classifier, images[:1]).endswith(layer)
        assert gradcam(classifier, images, torch.zeros(4).long()).max() == 1
    classifier.conventions.cam_layer = "vit.layernrom"
    with pytest.raises(UserError, match=r"Did you mean 'vit\.layernorm'"):
        gradcam(classifier, images, torch.zeros(4).long())


@pytest.mark.parametrize(
    ("name", "classes", "millions"),
    [
        ("cifar-resnet20", 10, 0.27),
        ("cifar-resnet56", 10, 0.85),
        ("cifar-resnet50", 100, 23.7),
        ("cifar-densenet121", 100, 7.0),
        ("cifar-googlenet", 100, 5.7),
        ("wrn-28-10", 10, 36.5),
        ("wrn-40-10", 100, 55.9),
        ("wrn-70-16", 10, 266.8),
        ("celeba-attribute", 1, 23.0),
    ],
)
def test_the_papers_architectures_have_their_published_size(name, classes, millions):
    side = 256 if name.startswith("celeba") else 32
    with torch.device("meta"):
        network = ARCHITECTURES[name]()
        resize_head(network, classes)
        assert network(torch.zeros(2, 3, side, side)).shape == (2, classes)
    assert sum(p.numel() for p in network.parameters()) / 1e6 == pytest.approx(millions, rel=0.015)


def test_a_resize_left_over_from_a_larger_size_is_refused():
    mine = {"model": "builtin:small-cnn", "size": 28, "resize": 235, "train": {"steps": 1}}
    study = {"study": "s", "datasets": {"d": clothes_folder("d", 5)}, "classifiers": {"c": mine}}
    with pytest.raises(UserError, match="only the middle"):
        run_study(study)

"""Our preprocessing beside each library's own, and the papers' models from published files."""

from pathlib import Path

import numpy as np
import pytest
import timm
import torch
import torchvision
import transformers
from helpers import CPU, ROOT, clothes_folder, picture, run_study
from random_weights import as_published
from safetensors.torch import save_file

from riskgen.data.view import View
from riskgen.errors import UserError
from riskgen.models.cards import ClassifierCard, Conventions, Network
from riskgen.models.classifier import Classifier, framed
from riskgen.models.declared import from_processor, from_timm
from riskgen.models.networks import build
from riskgen.models.saving import save_as_loaded
from riskgen.runtime.tensors import to_tensor
from riskgen.steps.data.timm_weights import as_timm_lists_it
from riskgen.steps.origins import model_origin
from riskgen.study.classifiers import ClassifierSpec
from riskgen.study.load import load_study, read_study_file

PICTURES = [picture(seed, 16).resize(sides) for seed, sides in enumerate([(300, 413), (501, 333)])]
PROCESSORS = [
    ("DeiT", {}),
    ("Levit", {}),
    ("MobileViT", {}),
    ("MobileViT", {"size": {"shortest_edge": 288}, "resample": 2}),
    ("PoolFormer", {}),
    ("EfficientNet", {}),
    ("EfficientNet", {"resample": 0, "rescale_offset": True, "image_std": [0.48, 0.47, 0.46]}),
    ("ConvNext", {}),
    ("ConvNext", {"size": {"shortest_edge": 224}}),
    ("ViT", {"do_rescale": False, "do_normalize": False}),
    ("MobileNetV2", {}),
    ("CLIP", {}),
]


def network_input(declared, image, size=None):
    """What a network would be given for this picture."""
    view = declared.view(size)
    conventions = Conventions(view=view, mean=declared.mean, std=declared.std, bgr=declared.bgr)
    pixels = to_tensor(view(image)[None].copy(), CPU.device)
    return Classifier(torch.nn.Identity(), conventions).raw(pixels).view(3, *view.size)


@pytest.mark.parametrize(("name", "options"), PROCESSORS)
def test_a_transformers_model_gets_what_its_processor_gives(name, options):
    processor = getattr(transformers, f"{name}ImageProcessor")(**options)
    processor.save_pretrained("hf")
    declared = from_processor(Path("hf"))
    assert declared.disagreement() < 1e-4
    for image in PICTURES:
        theirs = processor(image, return_tensors="pt").pixel_values[0]
        assert torch.allclose(network_input(declared, image), theirs.float(), 1e-4, 1e-4)


def test_each_kind_of_timm_crop_is_timms_own_at_any_size():
    kinds = {}
    for tag in timm.list_pretrained():
        config = timm.get_pretrained_cfg(tag)
        kinds[config.crop_mode, config.crop_pct, config.interpolation] = config.to_dict()
    assert len(kinds) > 20
    for (mode, *_), config in kinds.items():
        (module := torch.nn.Identity()).pretrained_cfg = config | {"input_size": (3, 96, 96)}
        declared = from_timm(module)
        if mode == "border":
            assert declared.disagreement() > 0.1
            continue
        for side in (96, 64):
            settings = timm.data.resolve_data_config({"img_size": side}, model=module)
            theirs = timm.data.create_transform(**settings)(PICTURES[0])
            ours = network_input(declared, PICTURES[0], (side, side))
            assert torch.allclose(ours, theirs, atol=1e-4)


def test_the_differentiable_framing_follows_the_one_for_photos():
    random = np.random.default_rng(0)
    image = PICTURES[0].resize((70, 93))
    for _ in range(30):
        side, scaled = map(int, random.integers(24, 48, 2))
        scaling = [{}, {"short_side": scaled}, {"squash_to": (scaled, scaled)}][random.integers(3)]
        interpolation = ["nearest", "bilinear", "bicubic"][random.integers(3)]
        view = View(size=(side, side), interpolation=interpolation, pads=True, **scaling)
        whole, theirs = (
            to_tensor(np.array(each)[None], CPU.device) for each in (image, view(image))
        )
        assert (framed(whole, view) - theirs).abs().mean() < 0.01


def opened(**classifier):
    if not Path("d").exists():
        clothes_folder("d", 4)
    study = {"study": "s", "datasets": {"d": "d"}, "classifiers": {"c": classifier}}
    root = run_study(study, rules=["load_classifier", "train_classifier"])
    return ClassifierCard.read(next(root.rglob("classifiers/c")))


def test_a_size_keeps_the_librarys_crop_unless_resize_is_given():
    save_file(timm.create_model("test_resnet", num_classes=3).state_dict(), "w.safetensors")
    entry = {"model": "timm:test_resnet", "weights": "w.safetensors", "size": 40}
    assert opened(**entry).conventions.view.resize == int(40 / 0.95)
    assert opened(**entry, resize=[48, 44]).conventions.view.resize == [48, 44]


def test_a_processor_that_cannot_be_reproduced_is_refused():
    config = transformers.ResNetConfig(embedding_size=8, hidden_sizes=[8], depths=[1], num_labels=3)
    transformers.ResNetForImageClassification(config).save_pretrained("hf")
    transformers.DonutImageProcessor(size={"height": 32, "width": 32}).save_pretrained("hf")
    with pytest.raises(UserError, match=r"cannot reproduce.*`resize`"):
        opened(model="hf:hf")
    assert opened(model="hf:hf", resize="squash").conventions.view.size == (32, 32)


def test_timm_weights_come_from_where_timm_keeps_them():
    def source(tag):
        return as_timm_lists_it(model_origin(ClassifierSpec(model=f"timm:{tag}"))).name

    for tag in ("resnet18.a1_in1k", "rdnet_tiny.nv_in1k", "gcvit_tiny.in1k"):
        listed = timm.get_pretrained_cfg(tag)
        assert source(tag) == (listed.hf_hub_id or listed.url)
    assert source("rdnet_tiny.nv_in1k").startswith("naver-ai/")
    with pytest.raises(UserError, match=r"Did you mean 'resnet18\.a1_in1k'"):
        source("resnet18.a1_in1kk")


def paper_models():
    studies = [load_study(read_study_file(file)) for file in ROOT.glob("config/paper/*.yaml")]
    specs = [spec for study in studies for spec in study.classifiers.values()]
    return sorted({spec.model for spec in specs if spec.weights})


@pytest.mark.parametrize("model", paper_models())
def test_each_of_the_papers_models_loads_from_its_published_names(model, monkeypatch):
    # Drawing random weights would take most of the time. Each tensor gets a number of its own.
    for name in ("trunc_normal_", "normal_", "kaiming_normal_", "kaiming_uniform_", "uniform_"):
        monkeypatch.setattr(torch.nn.init, name, lambda tensor, *_, **__: tensor)
    form, _, name = model.partition(":")
    options = {"init_weights": False} if name == "googlenet" else {}
    with torch.device("meta"):
        make = timm.create_model if form == "timm" else torchvision.models.get_model
        state = make(name, **options).state_dict()
    for number, (key, tensor) in enumerate(state.items()):
        state[key] = torch.tensor(number + 1, dtype=tensor.dtype).expand(tensor.shape)
    torch.save(as_published(state) if form == "torchvision" else state, "weights.pth")
    loaded = build(Network(model=model, weights="weights.pth"))[0].state_dict()
    assert all(v.equal(state[k]) for k, v in loaded.items() if not k.endswith("_tracked"))


def test_a_file_without_versions_loads_and_old_names_get_the_retrained_weights():
    save_file(torchvision.models.mnasnet0_5().state_dict(), "new.safetensors")
    build(Network(model="torchvision:mnasnet0_5", weights="new.safetensors"))

    Path("vit.py").write_text(
        "import torchvision\n"
        "def vit(): return torchvision.models.VisionTransformer(16, 8, 1, 2, 8, 8, num_classes=3)"
    )
    old = as_published(build(Network(model="python:vit.py:vit"))[0].state_dict())
    save_file(old, "old.safetensors")
    network = Network(model="python:vit.py:vit", weights="old.safetensors")
    module = build(network)[0].requires_grad_(False)
    for weight in module.parameters():
        weight.add_(1)
    Path("out").mkdir()
    network.weights = Path("out", save_as_loaded(module, network, Path("out")))
    again = build(network)[0].state_dict()
    assert all(tensor.equal(again[name]) for name, tensor in module.state_dict().items())
    assert any("mlp.linear_1" in name for name in old)

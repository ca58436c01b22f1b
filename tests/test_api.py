import copy

import pytest
import torch
from helpers import apply

import riskgen
from riskgen.data.layouts.fashion import NAMES
from riskgen.errors import UserError
from riskgen.runtime.tensors import as_saved

HALF = {"mean": [0.5] * 3, "std": [0.5] * 3, "device": "cpu"}


def test_attack_is_the_rules_method_and_leaves_the_model_alone(models, clothes):
    model = copy.deepcopy(models.classifier.network).train().requires_grad_()
    result = riskgen.attack(model, *clothes, diffusion="builtin:fashion-ddpm", **HALF)
    same = as_saved(apply("taigen", models, *clothes, [str(n) for n in range(24)]))
    assert (result.images - same).abs().mean() < 1e-3
    assert result.predictions.equal(models.classifier(result.images).argmax(1))
    assert result.wrong.float().mean() > 0.5
    assert model.training and all(p.requires_grad and p.grad is None for p in model.parameters())


def test_generate(models, clothes):
    settings = {
        "diffusion": "builtin:fashion-unclip",
        "class_names": NAMES,
        "per_category": 2,
        **HALF,
    }
    risky = riskgen.generate(
        models.classifier.network, *clothes, scale="auto", pilot_images=10, **settings
    )
    control = riskgen.generate(models.classifier.network, *clothes, "unguided", **settings)
    assert risky.images.shape == (20, 3, 28, 28) and risky.pilot.chosen["scale"] > 0
    assert risky.wrong.sum() > control.wrong.sum() + 4


def test_mistakes_are_named(models, clothes):
    (images, labels), model = clothes, models.classifier.network
    for arguments, settings, message in [
        ((images * 2 - 1, labels), {}, "Give normalisation as `mean` and `std`"),
        ((images, labels[:3]), {}, "need as many labels"),
        ((images, labels + 5, "pgd"), {}, "model's 10 outputs"),
        ((images, labels), {}, "needs `diffusion`"),
        ((images, labels, "pgd"), {"epss": 1}, "Did you mean 'eps'"),
    ]:
        with pytest.raises(UserError, match=message):
            riskgen.attack(model, *arguments, **settings)


@pytest.mark.parametrize("device", ["cpu", "cuda", "mps"])
@pytest.mark.parametrize("precision", ["bfloat16", "float16"])
def test_half_precision_keeps_the_guidance(models, clothes, device, precision):
    if device != "cpu" and not getattr(torch, device).is_available():
        pytest.skip(f"no {device} device")
    model, options = models.classifier.network, HALF | {"device": device, "precision": precision}
    images, labels = clothes[0][:10], clothes[1][:10]
    attacked = riskgen.attack(model, images, labels, diffusion="builtin:fashion-ddpm", **options)
    generated = riskgen.generate(
        model,
        images,
        labels,
        diffusion="builtin:fashion-unclip",
        class_names=NAMES,
        per_category=1,
        scale=3,
        steps=4,
        **options,
    )
    assert attacked.wrong.sum() >= 5 and generated.wrong.sum() >= 5

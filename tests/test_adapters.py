"""`adapt`: a frozen backbone learns to take an image embedding, and then serves every generator."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import CPU, FASHION, riskgen, run_study, samples, write_yaml
from PIL import Image
from random_weights import save_encoder
from sklearn.decomposition import PCA
from test_stable_diffusion import tiny_pipeline

import riskgen as api
from riskgen.errors import UserError
from riskgen.models.adapted import load_base
from riskgen.models.adapter import Adapter, image_condition
from riskgen.models.adapter_encoder import class_means
from riskgen.steps.origins import BUILTIN
from riskgen.study.adapters import EMBEDDING_WIDTH, AdapterCard
from riskgen.study.load import load_study
from riskgen.training.adapters import least_clear_size, principal_axes

BRIEF = {"steps": 2}
EVERY_GENERATOR = {
    "riskydiff": BRIEF | {"finishing_steps": 1},
    "paper": BRIEF | {"method": "riskydiff", "recipe": "paper"},
    "from a prompt": BRIEF | {"method": "unguided", "source": "prompt"},
    "from real images": BRIEF | {"method": "unguided", "source": "real"},
    "advdiff": {"steps": 5, "rounds": 1},
    "advdiffuser": BRIEF | {"iterations": 1},
}


def study(base="builtin:fashion-ddpm", data=None, methods=("unguided",), **adapt):
    data = data or FASHION | {"limit": {"train": 60, "val": 60, "test": 20}}
    adapt = {"dataset": "d", "encoder": save_encoder(), "steps": 2} | adapt
    methods = methods if isinstance(methods, dict) else [*methods]
    return {
        "study": "s",
        "diagnose": False,
        "datasets": {"d": data},
        "classifiers": {"c": {"model": "builtin:small-cnn", "train": BRIEF, "min_accuracy": 0}},
        "diffusion": {"mine": {"path": base, "adapt": adapt}},
        "experiments": {"g": {"targets": "c", "per_category": 1, "methods": methods}},
    }


def pixels(root, rows):
    return np.stack([Image.open(root / file) for file in rows["file"]]).astype(int)


def colour_folder(colours, side=12):
    random = np.random.default_rng(0)
    for name, colour in colours.items():
        Path("photos", name).mkdir(parents=True)
        for number in range(40):
            noise = random.normal(0, 8, (side, side, 1))
            plain = np.clip(np.array(colour) + noise, 0, 255).astype(np.uint8)
            Image.fromarray(plain).save(f"photos/{name}/{number}.png")
    return {"path": "photos", "judge": "none", "holder": "none"}


def test_the_command_adapts_a_ddpm_for_every_generator_and_keeps_the_adapter():
    file = write_yaml(config := study(methods=EVERY_GENERATOR))
    riskgen("run", file)
    root = Path("results/s")
    rows = samples(root)
    assert rows.groupby("method").size().to_dict() == dict.fromkeys(EVERY_GENERATOR, 10)
    made = pixels(root, rows)
    assert np.ptp(made, axis=3).max() == 0, "the clothes are grey"
    (kept,) = root.glob("adapters/.trained/*/adapter.safetensors")
    written = kept.stat().st_mtime_ns
    shutil.rmtree(root / "adapters/mine")
    run_study(config, rules=["adapt"])
    assert kept.stat().st_mtime_ns == written and (root / "adapters/mine").exists()


def test_drawn_embeddings_and_prompts_give_their_classes_colours_that_the_base_never_saw():
    data = colour_folder({"red": (200, 50, 50), "blue": (50, 50, 200)})
    methods = {"unguided": {}, "prompted": {"method": "unguided", "source": "prompt"}}
    config = study(data=data, methods=methods, steps=150, size=12)
    config["experiments"]["g"]["per_category"] = 6
    root = run_study(config)
    rows = samples(root)
    colours = pixels(root, rows).mean((1, 2))
    redder = (colours[:, 0] - colours[:, 2]) * np.where(rows["label_name"] == "red", 1, -1)
    assert len(rows) == 24 and redder.min() > 50


@pytest.mark.parametrize("family", ["1.x", "2.x", "xl"])
def test_stable_diffusion_takes_the_same_rule(family):
    tiny_pipeline(family)
    methods = {name: EVERY_GENERATOR[name] for name in ("paper", "from real images", "advdiffuser")}
    root = run_study(study("sd", methods=methods))
    assert pixels(root, samples(root)).shape == (30, 16, 16, 3)


def test_a_distilled_backbone_is_refused():
    tiny_pipeline("turbo")
    with pytest.raises(UserError, match="not distilled"):
        run_study(study("sd"), rules=["adapt"])


def test_a_method_that_needs_a_text_encoder_is_refused():
    config = study()
    config["experiments"] = {"a": {"targets": "c", "images": 2, "methods": ["aca"]}}
    with pytest.raises(UserError, match="needs a backbone with a text encoder"):
        run_study(config, rules=["open_backbone"])


def test_an_adapter_is_a_backbone_for_another_study_and_for_python(clothes):
    folder = run_study(study(), rules=["adapt"]) / "adapters/mine"
    names, model = AdapterCard.read(folder).prompts, torch.nn.Flatten()
    options = {"per_category": 1, "diffusion": folder, "class_names": names, "steps": 2}
    result = api.generate(model, *clothes, recipe="paper", **options)
    assert result.images.shape == (len(clothes[1].unique()), 3, 28, 28)
    with pytest.raises(UserError, match="knows no class 'zebra'"):
        class_means(folder, [names[0].upper(), "zebra"])


def test_an_untrained_adapter_changes_nothing_and_a_trained_one_only_within_its_block():
    torch.manual_seed(0)
    base = load_base(BUILTIN / "fashion-ddpm", CPU)
    adapter, noisy, level = Adapter(base.unet), torch.randn(2, 3, 8, 8), torch.tensor([300])
    condition, before = (
        image_condition(torch.randn(2, EMBEDDING_WIDTH)),
        base.unprompted(noisy, level),
    )
    with adapter.steering(condition, level):
        torch.testing.assert_close(base.unprompted(noisy, level), before)
    for weight in adapter.parameters():
        torch.nn.init.normal_(weight, std=0.05)
    with adapter.steering(condition, level):
        assert not base.unprompted(noisy, level).allclose(before, atol=1e-3)
    assert base.unprompted(noisy, level).equal(before)


def test_embeddings_are_scikit_learns_whitened_principal_components():
    torch.manual_seed(0)
    features = torch.randn(500, 80) * torch.linspace(1, 4, 80) + 3
    centre, axes = principal_axes(features)
    theirs = PCA(EMBEDDING_WIDTH, whiten=True, svd_solver="full").fit_transform(features.double())
    np.testing.assert_allclose(((features - centre) @ axes).abs(), np.abs(theirs), atol=0.01)


@pytest.mark.parametrize(("period", "size"), [(32, 16), (4, 64)])
def test_the_size_is_the_least_at_which_the_classes_show(period, size):
    random, files = np.random.default_rng(0), [f"{number}.png" for number in range(60)]
    stripes = 20 * np.sin(2 * np.pi * np.arange(64) / period)
    for number, file in enumerate(files):
        image = 128 + number % 2 * stripes + random.normal(0, 25, (64, 64))
        Image.fromarray(image.clip(0, 255).astype(np.uint8)).save(file)
    rows = pd.DataFrame({"file": files, "label": np.arange(60) % 2})
    columns = lambda images: 255 * images.mean((1, 2))  # noqa: E731
    assert least_clear_size(rows, [16, 64], columns, CPU) == size


def test_adapt_names_a_dataset_of_the_study_and_a_pretrained_base():
    with pytest.raises(UserError, match=r"diffusion\.mine\.adapt\.dataset"):
        load_study(study(dataset="other"))
    config = study()
    config["diffusion"]["mine"]["ip_adapter"] = {}
    with pytest.raises(UserError, match="no `train` or `ip_adapter`"):
        load_study(config)

"""The example studies, cut down, on real data and pretrained models."""

from pathlib import Path

import pandas as pd
import pytest
import timm
import torch
import transformers
from helpers import ROOT, run_study, samples
from PIL import Image

from riskgen.study.load import read_study_file


@pytest.fixture
def example(shared_data, monkeypatch):
    # The audit still runs, but no test here reads its figures.
    monkeypatch.setattr("riskgen.steps.real.audit.AUDITED_IF_LARGE", 2)
    monkeypatch.setattr("riskgen.steps.real.audit.AUDITED_IF_SMALL", 8)
    Path("data").symlink_to(shared_data)
    return lambda name: read_study_file(ROOT / f"config/examples/{name}.yaml")


@torch.no_grad()
def test_clean_predictions_are_each_librarys_own(example):
    config = example("imagenet-photos")
    config["experiments"]["attack"] |= {"targets": ["resnet18"], "transfer": [], "images": 4}
    root = run_study(config)
    ours = {
        name: pd.read_parquet(root / f"work/predictions/{name}.parquet")
        for name in ("resnet18", "vit")
    }
    photos = [
        Image.open(Path("data/imagenet-photos", id_)).convert("RGB") for id_ in ours["vit"]["id"]
    ]

    resnet = timm.create_model("resnet18.a1_in1k", pretrained=True).eval()
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(resnet))
    theirs = resnet(torch.stack([transform(photo) for photo in photos])).argmax(1)
    assert ours["resnet18"]["prediction"].tolist() == theirs.tolist()

    folder = next(Path("resources").glob("vit-*"))
    vit = transformers.AutoModelForImageClassification.from_pretrained(folder)
    inputs = transformers.AutoImageProcessor.from_pretrained(folder)(photos, return_tensors="pt")
    assert ours["vit"]["prediction"].tolist() == vit(**inputs).logits.argmax(1).tolist()

    rows = samples(root)
    assert (rows["prediction"] != rows["label"]).all()
    judged = pd.read_parquet(next(root.glob("work/judge-predictions/*.parquet")))
    assert (judged["prediction"] == judged["label"]).mean() > 0.65, "by name, with no fitting"


def test_taigen_on_cifar10_with_the_pretrained_ddpm(example):
    config = example("cifar10")
    config["datasets"]["cifar10"] |= {"limit": {"train": 200, "test": 100}}
    config["experiments"]["attack"] |= {"images": 8, "methods": ["taigen"]}
    root = run_study(config)
    rows = samples(root)
    assert (rows["prediction"] != rows["label"]).mean() > 0.9 and rows["psnr"].min() >= 30
    for name, least in [("resnet20", 0.85), ("resnet56", 0.85), ("judge-of-cifar10*", 0.7)]:
        clean = pd.read_parquet(next(root.glob(f"work/predictions/{name}.parquet")))
        assert (clean["prediction"] == clean["label"]).mean() > least

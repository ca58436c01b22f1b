import os
from pathlib import Path

import pytest
import torch
from helpers import CPU, FASHION, run_study

from riskgen.data.dataset import Dataset
from riskgen.data.loader import Images
from riskgen.methods.interface import Models
from riskgen.models.classifier import Classifier
from riskgen.models.clip import text_embeddings
from riskgen.models.ddpm import Ddpm
from riskgen.models.unclip import Unclip
from riskgen.runtime.tensors import to_tensor
from riskgen.steps.origins import BUILTIN

pytest_plugins = ["browser"]
torch.set_num_threads(1)


@pytest.fixture(autouse=True)
def own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def shared_data():
    if not (folder := os.environ.get("RISKGEN_TEST_DATA")):
        pytest.skip("RISKGEN_TEST_DATA is not set")
    return Path(folder)


@pytest.fixture(scope="session")
def fashion_run(tmp_path_factory):
    study = {
        "study": "fashion",
        "datasets": {"fashion": FASHION | {"limit": {"train": 3000, "val": 400, "test": 200}}},
        "classifiers": {"cnn": {"model": "builtin:small-cnn", "train": {"steps": 150}}},
    }
    return run_study(study, tmp_path_factory.mktemp("fashion"))


@pytest.fixture(scope="session")
def fashion(fashion_run):
    return Dataset.load(fashion_run / "work/data/fashion")


@pytest.fixture(scope="session")
def clothes(fashion):
    """24 test images and their labels."""
    rows = fashion.rows("test", limit=24)
    return to_tensor(Images(rows)[range(24)], CPU.device), torch.tensor(rows["label"].to_numpy())


@pytest.fixture(scope="session")
def models(fashion_run, fashion):
    prompts = [category.prompt for category in fashion.card.classes]
    unclip = Unclip(BUILTIN / "fashion-unclip", CPU)
    return Models(
        classifier=Classifier.load(fashion_run / "classifiers/cnn", CPU),
        ddpm=Ddpm(BUILTIN / "fashion-ddpm", CPU),
        backbone=unclip,
        text_embeds=text_embeddings(BUILTIN / "fashion-unclip/image_encoder", None, prompts, CPU),
    )

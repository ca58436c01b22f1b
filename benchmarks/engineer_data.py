"""An engineer's folder: photos, an inbox, and a ResNet-18 with a fitted last layer."""

import io
import os
import shutil
from pathlib import Path

import pandas as pd
import timm
import torch
from PIL import Image
from sklearn.linear_model import LogisticRegression

SIZE = 128
CIFAR_CLASSES = [
    "airplane",
    "automobile",
    "bird",
    "cat",
    "deer",
    "dog",
    "frog",
    "horse",
    "ship",
    "truck",
]


def write_photos(name: str, folder: Path) -> None:
    data = Path(os.environ["RISKGEN_TEST_DATA"])
    if name == "scenes":
        shutil.copytree(data / "scenes/labelled", folder / "photos")
        shutil.copytree(data / "scenes/unlabelled", folder / "inbox")
        return
    train, test = (
        pd.read_parquet(next(data.glob(f"cifar10/*/{split}-*.parquet"))).sample(
            count, random_state=0
        )
        for split, count in [("train", 1800), ("test", 750)]
    )
    for place, rows in [
        ("photos/train", train[:600]),
        ("photos/test", test),
        ("inbox", train[600:]),
    ]:
        for number, image, label in rows[["img", "label"]].itertuples():
            own = folder / place / ("" if place == "inbox" else CIFAR_CLASSES[label])
            own.mkdir(parents=True, exist_ok=True)
            Image.open(io.BytesIO(image["bytes"])).save(own / f"{number}.png")


def labelled(folder: Path) -> tuple[list[Image.Image], torch.Tensor]:
    classes, files = sorted(each.name for each in folder.iterdir()), sorted(folder.glob("*/*"))
    labels = torch.tensor([classes.index(file.parent.name) for file in files])
    return [Image.open(file).convert("RGB") for file in files], labels


@torch.no_grad()
def outputs(model: torch.nn.Module, images: list[Image.Image]) -> torch.Tensor:
    """Through timm's own preprocessing, as the engineer's code would."""
    config = timm.data.resolve_model_data_config(model) | {"input_size": (3, SIZE, SIZE)}
    transform = timm.data.create_transform(**config)
    batches = (images[start : start + 64] for start in range(0, len(images), 64))
    return torch.cat([model.eval()(torch.stack([*map(transform, each)])) for each in batches])


def write_model(folder: Path) -> None:
    model = timm.create_model("resnet18.a1_in1k", pretrained=True, num_classes=0)
    images, labels = labelled(folder / "photos/train")
    layer = LogisticRegression(C=0.3, max_iter=500).fit(outputs(model, images), labels)
    head = {"fc.weight": layer.coef_.copy(), "fc.bias": layer.intercept_}
    weights = model.state_dict() | {k: torch.tensor(v).float() for k, v in head.items()}
    torch.save(weights, folder / "model.pt")

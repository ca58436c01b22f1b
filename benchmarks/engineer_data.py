"""An engineer's folder: photos, an inbox, and a ResNet-18 that was fitted to the photos."""

import io
import os
import shutil
from pathlib import Path

import pandas as pd
import timm
import torch
from PIL import Image
from sklearn.linear_model import LogisticRegression

SIZE, EPOCHS = 128, 10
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
    if name == "solar":
        shutil.copytree(data / "solar-cells/images", folder / "photos/images")
        shutil.copy(data / "solar-cells/labels.csv", folder / "photos")
        shutil.copytree(data / "solar-cells/unlabelled", folder / "inbox")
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


def labelled(folder: Path, split: str) -> tuple[list[Image.Image], torch.Tensor]:
    """Read one split of the photos, from their table or else from class folders."""
    photos = folder / "photos"
    if (photos / "labels.csv").exists():
        rows = pd.read_csv(photos / "labels.csv").query("split == @split")
        files, names = [photos / file for file in rows["file"]], rows["label"]
    else:
        files = sorted((photos / split).glob("*/*"))
        names = pd.Series([file.parent.name for file in files])
    labels = torch.tensor(pd.factorize(names, sort=True)[0])
    return [Image.open(file).convert("RGB") for file in files], labels


def prepared(model: torch.nn.Module, images: list[Image.Image]) -> torch.Tensor:
    """Apply timm's own preprocessing, as the engineer's code would."""
    config = timm.data.resolve_model_data_config(model) | {"input_size": (3, SIZE, SIZE)}
    return torch.stack([*map(timm.data.create_transform(**config), images)])


@torch.no_grad()
def outputs(model: torch.nn.Module, images: list[Image.Image]) -> torch.Tensor:
    batches = (images[start : start + 64] for start in range(0, len(images), 64))
    return torch.cat([model.eval()(prepared(model, each)) for each in batches])


@torch.enable_grad()
def write_tuned_model(folder: Path) -> None:
    """Fine-tune all layers with flips and class weights, as a specialist would."""
    torch.manual_seed(0)
    images, labels = labelled(folder, "train")
    counts = labels.bincount()
    model = timm.create_model("resnet18.a1_in1k", pretrained=True, num_classes=len(counts))
    inputs, optimizer = prepared(model, images), torch.optim.AdamW(model.parameters())
    batches = [each for _ in range(EPOCHS) for each in torch.randperm(len(labels)).split(32)]
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 1.5e-3, total_steps=len(batches))
    has_bfloat16 = bool(torch.cpu.get_capabilities().get("avx512_bf16"))
    for batch in batches:
        flipped = inputs[batch].flip([axis for axis in (2, 3) if torch.rand(()) < 0.5])
        with torch.autocast("cpu", torch.bfloat16, enabled=has_bfloat16):
            logits = model(flipped.contiguous(memory_format=torch.channels_last))
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(logits.float(), labels[batch], 1 / counts).backward()
        optimizer.step()
        schedule.step()
    torch.save(model.state_dict(), folder / "model.pt")


def write_model(folder: Path) -> None:
    model = timm.create_model("resnet18.a1_in1k", pretrained=True, num_classes=0)
    images, labels = labelled(folder, "train")
    layer = LogisticRegression(alpha=1 / 0.3, max_iter=500).fit(outputs(model, images), labels)
    head = {"fc.weight": layer.coef_.copy(), "fc.bias": layer.intercept_}
    weights = model.state_dict() | {k: torch.tensor(v).float() for k, v in head.items()}
    torch.save(weights, folder / "model.pt")

"""From `riskgen init` to the report on an engineer's photos, and what the new weights are worth.

`python benchmarks/engineer.py scenes FOLDER` (or `solar` or `cifar10`). A FOLDER that has been run
is only measured again. The corruptions need `pip install imagecorruptions`.
"""

import json
import sys
import time
import warnings
from collections.abc import Callable
from importlib.resources import files
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import timm
import torch
from check_estimate import checked_and_run
from common import riskgen, show
from engineer_data import SIZE, labelled, outputs, write_model, write_photos, write_tuned_model
from PIL import Image

CORRUPTIONS_AN_IMAGE, SEVERITY = 3, 3
# No condition is of the same kind as these.
UNLIKE = ["snow", "frost", "fog", "elastic_transform", "glass_blur", "zoom_blur"]


def run(name: str, folder: Path) -> None:
    write_photos(name, folder)
    (write_tuned_model if name == "solar" else write_model)(folder)
    model = ["timm:resnet18", "--weights", "model.pt", "--size", str(SIZE)]
    _, writing = riskgen(folder, "init", "photos", *model, "--unlabelled", "inbox")
    times = checked_and_run(folder, "study.yaml")
    started = time.time() - times["run, s"] - writing
    for file in ("real_images.csv", "report.html"):
        times[f"from init to {file}, s"] = (
            folder / "results/photos" / file
        ).stat().st_mtime - started
    show("Times, where those from init leave out check", pd.DataFrame({name: times}))


def corrupter() -> tuple[Callable[..., np.ndarray], list[str]]:
    """imagecorruptions 1.1.2 uses three names that NumPy, setuptools and scikit-image dropped."""
    np.float_ = np.float64
    finder = SimpleNamespace(
        resource_filename=lambda _, name: str(files("imagecorruptions") / name)
    )
    sys.modules["pkg_resources"] = finder
    with warnings.catch_warnings(action="ignore"):
        import imagecorruptions
    blur = imagecorruptions.corruptions.gaussian
    imagecorruptions.corruptions.gaussian = lambda x, sigma, multichannel=False, **more: blur(
        x, sigma, channel_axis=-1 if multichannel else None, **more
    )
    return imagecorruptions.corrupt, imagecorruptions.get_corruption_names()


def measure(folder: Path) -> None:
    root, (corrupt, names) = folder / "results/photos", corrupter()
    images, labels = labelled(folder, "test")
    np.random.seed(0)
    kinds = np.resize(names, len(images) * CORRUPTIONS_AN_IMAGE)
    corrupted = [
        Image.fromarray(corrupt(np.asarray(images[at // CORRUPTIONS_AN_IMAGE]), SEVERITY, kind))
        for at, kind in enumerate(kinds)
    ]
    runs = pd.read_csv(root / "retraining.csv").set_index("augmentation")["weights"].dropna()
    rows = {}
    for arm, file in [("untouched", folder / "model.pt"), *runs.map(root.joinpath).items()]:
        model = timm.create_model(
            "resnet18", num_classes=len(labels.unique()), checkpoint_path=file
        )
        clean = outputs(model, images).argmax(1) == labels
        right = outputs(model, corrupted).argmax(1) == labels.repeat_interleave(
            CORRUPTIONS_AN_IMAGE
        )
        parts = {"clean": clean, "corrupted": right, "unlike": right[np.isin(kinds, UNLIKE)]}
        rows[arm] = {key: 100 * float(each.float().mean()) for key, each in parts.items()}
    table = pd.DataFrame(rows).T
    judged = pd.read_parquet(next(root.glob("work/judge-predictions/*.parquet")))
    judge, old = 100 * (judged["prediction"] == judged["label"]).mean(), table.loc["untouched"]
    table["gap closed"] = (table["clean"] - old["clean"]) / (judge - old["clean"])
    for key in ("corrupted", "unlike"):
        table[f"{key} won back"] = (table[key] - old[key]) / (old["clean"] - old[key])
    show(f"Accuracy in % on {len(images)} test images; the judge has {judge:.1f}", table)
    summary = json.loads((root / "summary.json").read_bytes())
    print("Recommended:", summary["classifiers"]["mine"]["recommended"])


if __name__ == "__main__":
    torch.set_grad_enabled(False)
    if not (place := Path(sys.argv[2])).exists():
        run(sys.argv[1], place)
    measure(place)

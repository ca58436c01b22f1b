"""`riskgen check`'s estimate against the real time of three studies. Run it on an idle machine.

Usage: check_estimate.py [STUDY ...]. It reads data/scenes and data/cifar10, or those in the folder
that RISKGEN_TEST_DATA names.
"""

import json
import os
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pandas as pd
import timm
import torch
import yaml
from common import show
from safetensors.torch import save_file
from sklearn.linear_model import LogisticRegression
from torchvision.datasets import ImageFolder

DATA = Path(os.environ.get("RISKGEN_TEST_DATA", "data")).resolve()
DEMO = Path(__file__).resolve().parents[1] / "config/config.yaml"
DOWNLOADS = Path("resources").resolve()
SIDE, SECONDS = 128, {"s": 1, "min": 60, "h": 3600}


def riskgen(folder: Path, *arguments: object) -> tuple[str, float]:
    command = [sys.executable, "-c", "from riskgen.cli import main; main()", *map(str, arguments)]
    started = time.perf_counter()
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
    if done.returncode:
        sys.exit(done.stderr[-3000:])
    return done.stdout + done.stderr, time.perf_counter() - started


@torch.no_grad()
def scenes(folder: Path) -> dict:
    """What `init` writes for a ResNet-18 whose last layer is fitted to the scenes."""
    model = timm.create_model("resnet18.a1_in1k", pretrained=True, num_classes=6).eval()
    view = timm.data.create_transform(SIDE, interpolation="bicubic", crop_pct=1.0)
    photos = ImageFolder(DATA / "scenes/labelled/train", view)
    batches = torch.utils.data.DataLoader(photos, 32)
    found = [model.forward_head(model.forward_features(x), pre_logits=True) for x, _ in batches]
    fitted = LogisticRegression(max_iter=1000).fit(torch.cat(found), photos.targets)
    model.fc.weight.copy_(torch.tensor(fitted.coef_))
    model.fc.bias.copy_(torch.tensor(fitted.intercept_))
    save_file(model.state_dict(), folder / "w.safetensors")
    given = [
        "--weights",
        "w.safetensors",
        "--size",
        SIDE,
        "--unlabelled",
        DATA / "scenes/unlabelled",
    ]
    riskgen(folder, "init", DATA / "scenes/labelled", "timm:resnet18", *given)
    return yaml.safe_load((folder / "study.yaml").read_text())


def demo(folder: Path) -> dict:
    """Many small jobs: generators, attacks and retraining."""
    return yaml.safe_load(DEMO.read_text())


def cifar10(folder: Path) -> dict:
    """A few long jobs: two networks are trained, and TAIGen runs on a downloaded DDPM."""
    limit = {"train": 5000, "test": 1000}
    data = {"path": str(DATA / "cifar10"), "limit": limit, "judge": "builtin:judge-cnn"}
    methods = {"taigen": {"diffusion": "ddpm"}, "mifgsm": {}}
    return {
        "study": "cifar10",
        "datasets": {"d": data},
        "classifiers": {"c": {"model": "builtin:small-resnet", "train": {"epochs": 8}}},
        "diffusion": {"ddpm": "google/ddpm-cifar10-32"},
        "experiments": {"a": {"targets": ["c"], "images": 256, "methods": methods}},
    }


def estimates(text: str) -> list[float]:
    found = re.findall(r"about ([\d.]+) (s|min|h) (?:on|left)", text)
    return [float(number) * SECONDS[unit] for number, unit in found]


def measure(name: str) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as place:
        folder = Path(place)
        study = STUDIES[name](folder) | {"downloads": str(DOWNLOADS)}
        (folder / "study.json").write_text(json.dumps(study))
        riskgen(folder, "check", "study.json")  # fetches the downloads
        checked, checking = riskgen(folder, "check", "study.json")
        ran, running = riskgen(folder, "run", "study.json")
    print(checked, ran, sep="\n", flush=True)
    return {
        "check, s": checking,
        "estimate, s": (estimate := estimates(checked)[0]),
        "run, s": running,
        "estimate / run": estimate / running,
        "run's first time left, s": estimates(ran)[0],
        "lines printed": len(ran.splitlines()),
    }


STUDIES = {each.__name__: each for each in (scenes, demo, cifar10)}

if __name__ == "__main__":
    rows = {name: measure(name) for name in sys.argv[1:] or STUDIES}
    show(f"On {os.cpu_count()} cores", pd.DataFrame(rows).T)

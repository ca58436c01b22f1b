"""RiskyDiff on the demo's backbone: `fast` against `paper` at its best scale, and the floor.

Further rows undo or strain one of `fast`'s shortcuts each, to show what it costs in failures.
The recipe was tuned on other seeds of the demo's two architectures, and never on a ResNet-20.
Each target has a twin from another seed.
"""

import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from common import fresh_run, read_samples, show
from diffusers import AutoencoderTiny

from riskgen.models.latent import decoded_by
from riskgen.models.unclip import Unclip
from riskgen.runtime.devices import Hardware
from riskgen.steps.origins import BUILTIN
from riskgen.study.config import Compute

CNN = {"model": "builtin:small-cnn"}
RESNET = {"model": "builtin:cifar-resnet20", "size": 28, "train": {"recipe": "small", "epochs": 3}}
RIVALS = {
    "fast": {},
    "paper": {"recipe": "paper", "scale": [2.2, 3.3, 5, 8]},
    "floor": {"method": "floor", "retakes": [0, 2]},
    "unguided": {"method": "unguided"},
}
SHORTCUTS = {
    "full decoder": {"diffusion": "without"},
    "poor tiny decoder": {"diffusion": "poor"},
    # With `steps`, the idle last step is taken. Its push is then that of the first finishing step.
    "idle step": {"steps": 4, "finishing_steps": 4},
    "cfg throughout": {"cfg_share": 1},
    "two steps": {"steps": 3, "finishing_steps": 4, "cfg_share": 0.3},
    "six steps": {"steps": 7, "finishing_steps": 4, "cfg_share": 0.4, "scale": 0.07 * 28},
}
HALF_SIDE = {
    "full decoder": {"diffusion": "without", "preview": False},
    "half the side": {"diffusion": "without"},
}
TARGETS = {
    "a small CNN": (CNN, RIVALS | SHORTCUTS),
    "a ResNet-20": (RESNET, RIVALS | SHORTCUTS),
    "a small CNN that sees 14 px": (CNN | {"size": 14}, HALF_SIDE),
}
WEIGHT_NOISE = 0.25


@torch.no_grad()
def save_poor_decoder(folder: Path) -> None:
    """The shipped tiny decoder with noise on its weights."""
    torch.manual_seed(0)
    unclip = Unclip(BUILTIN / "fashion-unclip", Hardware.of(Compute(device="cpu")))
    with np.load(BUILTIN / "fashion/images.npz") as arrays:
        images = torch.tensor(arrays["test_images"][:200, None]).expand(-1, 3, -1, -1) / 255
    latents, tiny = unclip.encode(images), AutoencoderTiny.from_pretrained(BUILTIN / "fashion-tiny")

    def decibels() -> float:
        return -10 * (decoded_by(tiny, latents) - unclip.decode(latents)).square().mean().log10()

    shipped = decibels()
    for weight in tiny.decoder.parameters():
        weight *= 1 + WEIGHT_NOISE * torch.randn_like(weight)
    print(f"PSNR to the full decoder: {shipped:.1f} dB as shipped, {decibels():.1f} dB when poor")
    tiny.save_pretrained(folder)


def study(target: dict[str, Any], rows: dict[str, Any], poor: Path) -> dict[str, Any]:
    usual = {"method": "riskydiff", "diffusion": "unclip"}
    unclip = {"path": "builtin:fashion-unclip"}
    return {
        "seed": 2,
        "datasets": {"fashion": "builtin:fashion"},
        "classifiers": {"target": target, "twin": target},
        "diffusion": {
            "unclip": unclip,
            "without": unclip | {"tiny_autoencoder": "none"},
            "poor": unclip | {"tiny_autoencoder": str(poor)},
        },
        "experiments": {
            "generate": {
                "targets": ["target"],
                "transfer": ["twin"],
                "per_category": 30,
                "methods": {name: usual | row for name, row in rows.items()},
            }
        },
    }


def measure(name: str, poor: Path) -> None:
    with fresh_run(study(*TARGETS[name], poor)) as root:
        rows = read_samples(root)
        distances = pd.read_csv(root / "tables/generate-results.csv", index_col="Method")
    by_method = rows[rows["classifier"] == "target"].groupby("method")
    table = by_method[["error", "agreement", "verified", "lasting", "shared", "seconds"]].mean()
    table["images"] = by_method.size()
    table["FD to real errors"] = distances["FD (judge features)"].str.split().str[0]
    table["lasting/s"] = table["lasting"] / 100 / table["seconds"]
    table["to paper's best"] = table["lasting/s"] / table["lasting/s"].filter(like="paper").max()
    show(f"RiskyDiff on the demo's backbone, against {name}", table)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        save_poor_decoder(Path(scratch))
        for target in TARGETS:
            measure(target, Path(scratch))

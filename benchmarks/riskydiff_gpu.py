"""Whole 512 px images on a GPU, with random weights and no network: ours against the published way.

The published way is batches of two, a backward pass for each image, and eager float16.
"""

import argparse
import math
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import pandas as pd
import torch
import torch.nn.functional as F
from common import show
from random_unclip import batch, load, save_random_unclip

from riskgen.methods.interface import Models
from riskgen.methods.running import Samples, propose
from riskgen.models.schedule import Estimate
from riskgen.runtime.devices import Hardware
from riskgen.study.config import Compute
from riskgen.study.experiments import MethodRow


@torch.no_grad()
def published_way(models: Models, images: int) -> None:
    unclip, pair = models.unclip, batch(models, 2)
    for _ in range(images // 2):
        latents = pair.noise.normal(*unclip.latent_shape(None))
        condition = unclip.condition(pair.prompts, pair.inputs, pair.noise.like(pair.inputs))
        for step in unclip.steps(20):
            estimate, pushes = unclip.estimate(latents, step, condition, 10), []
            for clean in estimate.clean.split(1):
                with torch.enable_grad():
                    picture = unclip.decode(clean := clean.clone().requires_grad_()).clamp(0, 1)
                    score = F.cross_entropy(models.classifier(picture), pair.labels[:1])
                    score += 1e-4 * (unclip.image_encoder(picture) * models.text_embeds).sum()
                    pushes.append(F.normalize(torch.autograd.grad(score, clean)[0], dim=(1, 2, 3)))
            noise = estimate.noise - 10 * math.sqrt(1 - step.signal) * torch.cat(pushes)
            latents = Estimate.from_noise(latents, noise, step.signal).at(step.next_signal)
        unclip.decode(latents).cpu()


def seconds_an_image(run: Callable[[], object], images: int) -> float:
    run()  # picks kernels, and a batch size that fits
    started = time.perf_counter()
    run()
    return (time.perf_counter() - started) / images


def main(folder: Path, device: str, images: int) -> None:
    models = load(folder, Hardware.of(Compute(device=device, precision="float16")))
    times = {"published way": seconds_an_image(lambda: published_way(models, 2), 2)}
    del models

    hardware = Hardware.of(Compute(device=device))
    models = load(folder, hardware)
    many = batch(models, images)
    samples = Samples(
        list(map(str, range(images))), [0] * images, many.prompts, lambda at: many.inputs[list(at)]
    )
    for recipe in ("paper", "fast"):
        # With nothing to stop at, `fast` takes every finishing step: its worst case.
        row = MethodRow(method="riskydiff", recipe=recipe, stop_below=0)
        times[recipe] = seconds_an_image(
            lambda row=row: list(propose(row, models, samples, range(images), 0, hardware)), images
        )
    table = pd.DataFrame({"seconds an image": times})
    table["times quicker"] = times["published way"] / table["seconds an image"]
    show(f"{images} images on {hardware.name}", table)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--images", type=int, default=16)
    parser.add_argument("--backbone", type=Path, help="a folder to use instead of random weights")
    arguments = parser.parse_args()
    Hardware.of(Compute(device=arguments.device))  # fails at once if there is no such device
    with tempfile.TemporaryDirectory() as scratch:
        if not arguments.backbone:
            save_random_unclip(Path(scratch))
        main(arguments.backbone or Path(scratch), arguments.device, arguments.images)

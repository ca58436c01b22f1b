"""Whole 512 px images on a GPU, with random weights and no network: ours against the published way.

The published way is batches of two, a backward pass for each image, and eager float16.
"""

import argparse
import math
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import pandas as pd
import torch
import torch.nn.functional as F
from common import show
from random_unclip import (
    make,
    models_around,
    samples_of,
    save_random_taesd,
    save_random_unclip,
    timed,
)

from riskgen.methods.compiling import compiled
from riskgen.methods.interface import Models
from riskgen.methods.running import batch_of
from riskgen.models.schedule import Estimate
from riskgen.models.unclip import Unclip
from riskgen.runtime.devices import Hardware
from riskgen.study.config import Compute

AIMS = {"paper": 2, "fast": 10}


@torch.no_grad()
def published_way(models: Models, hardware: Hardware) -> None:
    unclip = models.unclip
    pair = batch_of(samples_of(models.text_embeds[0], 2), [0, 1], 0, hardware)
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


def seconds_an_image(run: Callable[[], object], images: int) -> tuple[float, float]:
    """And how much longer the first run took, which picks kernels or compiles."""
    first, second = timed(run)["seconds"], timed(run)["seconds"]
    return second / images, first - second


def main(folder: Path, tiny: Path, device: str, images: int, eager: bool) -> None:
    hardware = Hardware.of(Compute(device=device, precision="float16"))
    models = models_around(Unclip(folder, hardware), hardware)
    times = {"published way": seconds_an_image(partial(published_way, models, hardware), 2)}
    del models

    hardware = Hardware.of(Compute(device=device))
    models = models_around(Unclip(folder, hardware, tiny), hardware)
    samples = samples_of(models.text_embeds[0], images)
    for recipe in AIMS:
        run = partial(make, models, samples, hardware, recipe=recipe)
        times[recipe] = seconds_an_image(run, images)
        if not eager:
            with compiled(models.backbone):
                times[f"{recipe}, compiled"] = seconds_an_image(run, images)
    table = pd.DataFrame(times, ["seconds an image", "seconds to start"]).T
    table["times quicker"] = times["published way"][0] / table["seconds an image"]
    # A shard of the default size is seldom long enough to be compiled.
    table["aim"] = pd.Series(AIMS)
    show(f"{images} images on {hardware.name}", table)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--images", type=int, default=16)
    parser.add_argument("--eager", action="store_true", help="leave out compiling, which is slow")
    parser.add_argument("--backbone", type=Path, help="a folder to use instead of random weights")
    parser.add_argument("--tiny", type=Path, help="likewise, for its tiny autoencoder")
    arguments = parser.parse_args()
    Hardware.of(Compute(device=arguments.device))  # fails at once if there is no such device
    with tempfile.TemporaryDirectory() as scratch:
        if not (backbone := arguments.backbone):
            save_random_unclip(backbone := Path(scratch, "unclip"))
        if not (tiny := arguments.tiny):
            save_random_taesd(tiny := Path(scratch, "taesd"))
        main(backbone, tiny, arguments.device, arguments.images, arguments.eager)

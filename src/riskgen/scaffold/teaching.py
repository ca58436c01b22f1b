"""Decides whether `init` offers to train on generated images, and guesses what that takes."""

import os
from typing import NamedTuple

from riskgen.data.dataset import DatasetCard
from riskgen.planning.costs import GPU_SPEEDUP
from riskgen.planning.workload import PIXEL_BACKBONE_FACTOR, pass_seconds
from riskgen.runtime.terminal import duration
from riskgen.steps.work import TRAINING
from riskgen.study.adapters import Adaptation

# With more images a model gains little, and in larger ones the DDPM would lose the detail.
MOST_IMAGES, LARGEST_SIDE = 5000, 64
DDPM, DDPM_WEIGHTS, DDPM_SIDE = "google/ddpm-cifar10-32", 36e6, 32
MADE_IMAGES, PASSES_AN_IMAGE = 1500, 5
EXPERIMENT = """\
  # With so few images, generated ones may teach the model more. That takes about {time} here.
  # teach:
  #   targets: [mine]
  #   per_category: 5 # for the report; retraining makes its own
  #   methods:
  #     riskydiff: {{diffusion: adapted}}
  #     unguided: {{diffusion: adapted}} # its control
  #   retrain: {{images: {images}}}
"""


class Offer(NamedTuple):
    """An offer has the lines that it adds to the study file, and those that the terminal shows."""

    experiment: str = ""
    backbone: str = ""
    note: str = ""


def teaching_offer(data: DatasetCard, gpu: bool) -> Offer:
    if (data.counts.get("train") or data.listed) > MOST_IMAGES or data.short_side > LARGEST_SIDE:
        return Offer()
    side = max(DDPM_SIDE, data.short_side // DDPM_SIDE * DDPM_SIDE)
    adapting = Adaptation(dataset="images")
    passes = TRAINING * adapting.examples + 2 * MADE_IMAGES * PASSES_AN_IMAGE
    seconds = passes * pass_seconds(PIXEL_BACKBONE_FACTOR * DDPM_WEIGHTS, side**2)
    time = duration(seconds / (GPU_SPEEDUP if gpu else os.cpu_count() or 1))
    return Offer(
        EXPERIMENT.format(time=time, images=MADE_IMAGES),
        f"#   adapted: {{path: {DDPM}, adapt: {{dataset: images, size: {side}}}}}\n",
        f"Generated images may teach this model more, in about {time}: see `teach` in the file.",
    )

"""`scale: auto`: a short trial on separate samples picks the scale, and changes nothing else."""

import math
import time
from collections import Counter
from collections.abc import Callable

import numpy as np
import torch

from riskgen.evaluation.retakes import stays_wrong
from riskgen.methods.interface import Models
from riskgen.methods.riskydiff import usual_scale
from riskgen.methods.running import Samples, propose
from riskgen.models.classifier import Classifier
from riskgen.runtime.devices import Hardware
from riskgen.runtime.noise import Noise
from riskgen.runtime.tensors import to_tensor
from riskgen.sources.interface import Chooser, Photos
from riskgen.study.experiments import MethodRow
from riskgen.study.generators import RiskyDiff
from riskgen.study.pilot import IMAGES_IF_LARGE, IMAGES_IF_SMALL, Pilot, Trial

SCALE_FACTORS = (0.6, 0.9, 1.3, 1.9)
GENTLER_FACTORS = (0.3, 0.15, 0.075)
# A stronger scale must find this much more to be worth its harsher images.
WORTH_MORE = 0.05
# How far the judge's agreement may fall below what it is with no guidance.
AGREEMENT_LOSS = 0.15
# With no judge, the gentlest scale that reaches this error is taken.
UNJUDGED_ERROR = 0.7
SMALL_LATENT = 4 * 32 * 32


@torch.no_grad()
def run_pilot(
    row: MethodRow,
    models: Models,
    judge: Classifier | None,
    prompts: dict[int, str],
    source: tuple[Chooser, Photos],
    seed: int,
    hardware: Hardware,
) -> Pilot:
    settings, started, trials = row.settings, time.perf_counter(), []
    assert isinstance(settings, RiskyDiff)
    values = math.prod(models.backbone.latent_shape(settings.size))
    count = settings.pilot_images or (
        IMAGES_IF_SMALL if values <= SMALL_LATENT else IMAGES_IF_LARGE
    )
    samples = _pilot_samples(count, prompts, *source)
    if (first := samples.inputs([0])).ndim == 4:
        values = math.prod(models.backbone.latent_shape(first.shape[3]))
    labels = torch.tensor(samples.labels, device=hardware.device)

    def at(factor: float) -> Trial:
        scale = round(usual_scale(values, models.backbone, settings) * factor, 3)
        marks = []
        for made in propose(
            row.changed(scale=scale), models, samples, range(count), seed, hardware
        ):
            images, own = to_tensor(made.pixels, hardware.device), labels[list(made.positions)]
            wrong = models.classifier(images).argmax(1) != own
            kept = judge(images).argmax(1) == own if judge else torch.ones_like(wrong)
            noise = Noise.of(seed, made.positions, hardware.device)
            lasts = stays_wrong(models.classifier, images, own, noise)
            marks.append(torch.stack([wrong, kept, wrong & kept & lasts]).cpu().numpy())
        error, agreement, found = np.hstack(marks).mean(1)
        trials.append(
            Trial(scale=scale, error=error, agreement=agreement if judge else None, found=found)
        )
        return trials[-1]

    chosen = {"scale": best_scale(at, judged=judge is not None).scale}
    return Pilot(chosen=chosen, trials=trials, images=count, seconds=time.perf_counter() - started)


def _pilot_samples(count: int, prompts: dict[int, str], choose: Chooser, pool: Photos) -> Samples:
    """Return samples spread evenly over the categories.

    They have ids, and so noise, that no reported sample has.
    """
    shares = Counter(list(prompts)[number * len(prompts) // count] for number in range(count))
    ids = {label: [f"pilot-{label}-{n}" for n in range(share)] for label, share in shares.items()}
    return Samples.chosen(ids, prompts, choose, pool)


def best_scale(at: Callable[[float], Trial], judged: bool) -> Trial:
    """Return the gentlest trial that finds nearly the most, of those that leave labels alone."""
    unguided = at(0).agreement if judged else None

    def too_strong(trial: Trial) -> bool:
        return (unguided or 0) - (trial.agreement or 0) > AGREEMENT_LOSS

    tried = [at(SCALE_FACTORS[0])]
    if too_strong(tried[0]):
        for factor in GENTLER_FACTORS:
            if not too_strong(gentler := at(factor)):
                break
        return gentler
    for factor in SCALE_FACTORS[1:]:
        if not judged and tried[-1].error >= UNJUDGED_ERROR:
            break
        if too_strong(stronger := at(factor)):
            break
        tried.append(stronger)
    enough = max(each.found for each in tried) - WORTH_MORE
    return next(each for each in tried if each.found >= enough)

"""`scale: auto`: a short trial on separate samples picks the scale and vets each shortcut."""

import math
import time
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from riskgen.methods.guidance import previews
from riskgen.methods.interface import Models
from riskgen.methods.riskydiff import default_scale
from riskgen.methods.running import Samples, propose
from riskgen.methods.screening import Screened
from riskgen.models.classifier import Classifier
from riskgen.runtime.devices import Hardware
from riskgen.runtime.tensors import to_tensor
from riskgen.study.config import MethodRow
from riskgen.study.methods import SHORTCUTS, RiskyDiff
from riskgen.study.pilot import Pilot, Trial

SCALE_FACTORS = (0.6, 0.9, 1.3, 1.9)
GENTLER_FACTORS = (0.3, 0.15, 0.075)
# A stronger scale must find this much more to be worth its harsher images.
WORTH_MORE = 0.05
# How far the judge's agreement may fall below what it is with no guidance.
AGREEMENT_LOSS = 0.15
# With no judge, the gentlest scale that reaches this error is taken.
UNJUDGED_ERROR = 0.7
# A shortcut is dropped when going without it is better by this much, and beyond the pilot's noise.
YIELD_LOSS, STANDARD_ERRORS = 0.1, 2.0
SMALL_LATENT, IMAGES_IF_SMALL, IMAGES_IF_LARGE = 4 * 32 * 32, 64, 24


def pilot_samples(
    row: MethodRow,
    models: Models,
    prompts: dict[int, str],
    draw: Callable[[int, list[str]], Screened],
) -> Samples:
    """Spread evenly over the categories, with ids, and so noise, that no reported sample has."""
    settings = row.settings
    assert isinstance(settings, RiskyDiff)
    small = math.prod(models.unclip.latent_shape(settings.size)) <= SMALL_LATENT
    count = settings.pilot_images or (IMAGES_IF_SMALL if small else IMAGES_IF_LARGE)
    ids = [f"pilot-{number}" for number in range(count)]
    labels = [list(prompts)[number * len(prompts) // count] for number in range(count)]
    embeds = torch.cat([draw(label, [id_]).embeds for label, id_ in zip(labels, ids, strict=True)])
    return Samples(ids, labels, [prompts[label] for label in labels], lambda at: embeds[list(at)])


@torch.no_grad()
def run_pilot(
    row: MethodRow,
    models: Models,
    judge: Classifier | None,
    samples: Samples,
    seed: int,
    hardware: Hardware,
) -> Pilot:
    settings, labels = row.settings, np.array(samples.labels)
    assert isinstance(settings, RiskyDiff)
    started, trials = time.perf_counter(), []

    def attempt(name: str, changes: dict[str, Any]) -> np.ndarray:
        """Which samples end as verified failures, or with no judge, as errors."""
        made = propose(row.changed(**changes), models, samples, range(len(labels)), seed, hardware)
        batches = [to_tensor(each.pixels, hardware.device) for each in made]

        def agrees(model: Classifier) -> np.ndarray:
            return np.concatenate([model(x).argmax(1).cpu().numpy() for x in batches]) == labels

        wrong, kept = ~agrees(models.classifier), agrees(judge) if judge else None
        found = wrong if kept is None else wrong & kept
        agreement = None if kept is None else kept.mean()
        trials.append(Trial(name=name, error=wrong.mean(), agreement=agreement, found=found.mean()))
        return found

    usual = default_scale(math.prod(models.unclip.latent_shape(settings.size)))
    if judge:
        attempt("no guidance", {"scale": 0.0})

    def too_strong() -> bool:
        return (trials[0].agreement or 0) - (trials[-1].agreement or 0) > AGREEMENT_LOSS

    def at(factor: float) -> tuple[dict[str, Any], np.ndarray]:
        scale = round(usual * factor, 3)
        return {"scale": scale}, attempt(f"scale {scale:g}", {"scale": scale})

    tried = [at(SCALE_FACTORS[0])]
    if too_strong():
        for factor in GENTLER_FACTORS:
            tried = [at(factor)]
            if not too_strong():
                break
    else:
        for factor in SCALE_FACTORS[1:]:
            if not judge and trials[-1].error >= UNJUDGED_ERROR:
                break
            outcome = at(factor)
            if too_strong():
                break
            tried.append(outcome)
    enough = max(found.mean() for _, found in tried) - WORTH_MORE
    chosen, best = next(each for each in tried if each[1].mean() >= enough)

    for name, slow_value in SHORTCUTS.items():
        idle = name == "preview" and not previews(models, settings)
        if getattr(settings, name) == slow_value or idle:
            continue
        found = attempt(f"{name}: {slow_value}", chosen | {name: slow_value})
        gain = found.astype(float) - best
        if gain.mean() > max(YIELD_LOSS, STANDARD_ERRORS * gain.std() / math.sqrt(len(gain))):
            chosen, best = chosen | {name: slow_value}, found
    seconds = time.perf_counter() - started
    return Pilot(chosen=chosen, trials=trials, images=len(labels), seconds=seconds)

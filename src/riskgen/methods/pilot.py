"""`scale: auto`: a short trial on separate samples picks the scale and vets each shortcut."""

import math
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch

from riskgen.methods.guidance import previews
from riskgen.methods.interface import Models
from riskgen.methods.riskydiff import default_scale
from riskgen.methods.running import Samples, propose
from riskgen.methods.screening import Drawer
from riskgen.models.classifier import Classifier
from riskgen.runtime.devices import Hardware
from riskgen.runtime.tensors import to_tensor
from riskgen.study.config import MethodRow
from riskgen.study.methods import SHORTCUTS, RiskyDiff
from riskgen.study.pilot import IMAGES_IF_LARGE, IMAGES_IF_SMALL, Pilot, Trial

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
SMALL_LATENT = 4 * 32 * 32


class Outcome(NamedTuple):
    trial: Trial
    found: np.ndarray  # which samples are verified failures, or with no judge, errors


def pilot_samples(
    row: MethodRow,
    models: Models,
    prompts: dict[int, str],
    draw: Drawer,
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

    def attempt(name: str, **changes: Any) -> Outcome:
        made = propose(row.changed(**changes), models, samples, range(len(labels)), seed, hardware)
        batches = [to_tensor(each.pixels, hardware.device) for each in made]

        def agrees(model: Classifier) -> np.ndarray:
            return np.concatenate([model(x).argmax(1).cpu().numpy() for x in batches]) == labels

        wrong, kept = ~agrees(models.classifier), agrees(judge) if judge else None
        found = wrong if kept is None else wrong & kept
        trial = Trial(
            name=name,
            scale=changes["scale"] if len(changes) == 1 else None,
            error=wrong.mean(),
            agreement=None if kept is None else kept.mean(),
            found=found.mean(),
        )
        trials.append(trial)
        return Outcome(trial, found)

    usual = default_scale(math.prod(models.unclip.latent_shape(settings.size)))

    def at(factor: float) -> Outcome:
        scale = round(usual * factor, 3)
        return attempt(f"scale {scale:g}" if scale else "no guidance", scale=scale)

    best = _best_scale(at, judged=judge is not None)
    chosen: dict[str, Any] = {"scale": best.trial.scale}
    for name, slow_value in SHORTCUTS.items():
        idle = name == "preview" and not previews(models, settings)
        if getattr(settings, name) == slow_value or idle:
            continue
        slower = attempt(f"{name}: {slow_value}", **chosen | {name: slow_value})
        gain = slower.found.astype(float) - best.found
        if gain.mean() > max(YIELD_LOSS, STANDARD_ERRORS * gain.std() / math.sqrt(len(gain))):
            chosen[name], best = slow_value, slower
    seconds = time.perf_counter() - started
    return Pilot(chosen=chosen, trials=trials, images=len(labels), seconds=seconds)


def _best_scale(at: Callable[[float], Outcome], judged: bool) -> Outcome:
    """The gentlest that finds nearly the most, among those that leave the labels alone."""
    unguided = at(0).trial.agreement if judged else None

    def too_strong(outcome: Outcome) -> bool:
        return (unguided or 0) - (outcome.trial.agreement or 0) > AGREEMENT_LOSS

    tried = [at(SCALE_FACTORS[0])]
    if too_strong(tried[0]):
        for factor in GENTLER_FACTORS:
            if not too_strong(gentler := at(factor)):
                break
        return gentler
    for factor in SCALE_FACTORS[1:]:
        if not judged and tried[-1].trial.error >= UNJUDGED_ERROR:
            break
        if too_strong(stronger := at(factor)):
            break
        tried.append(stronger)
    enough = max(each.trial.found for each in tried) - WORTH_MORE
    return next(each for each in tried if each.trial.found >= enough)

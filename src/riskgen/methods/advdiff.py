"""AdvDiff (Dai et al. 2024) and AdvDiffuser (Chen et al. 2023), conditioned on text alone."""

import torch
from torch import Tensor

from riskgen.methods.gradients import ascent, gradient, without_label
from riskgen.methods.interface import Batch, Models
from riskgen.runtime.tensors import as_saved
from riskgen.study.methods import AdvDiff, AdvDiffuser


def advdiff(batch: Batch, models: Models, settings: AdvDiff) -> Tensor:
    """Guide late steps toward the nearest wrong class; on failure, move the start and try again."""
    unclip = models.unclip
    start = batch.noise.stream("latents").normal(*unclip.latent_shape(settings.size))
    results = torch.empty_like(start)
    for _ in range(settings.rounds):
        latents, condition = start, unclip.text_condition(batch.prompts)
        for done, step in enumerate(unclip.steps(settings.steps), 1):
            latents = unclip.estimate(latents, step, condition, settings.cfg).at(step.next_signal)
            if 0 < settings.steps - done <= settings.guided_share * settings.steps:
                latents = latents + settings.scale * toward_nearest_wrong(latents, batch, models)
        results[batch.rows] = latents
        correct = models.classifier(as_saved(unclip.decode(latents))).argmax(1) == batch.labels
        if not (correct.all() if settings.stop == "batch" else correct.any()):
            break
        start = start + settings.restart_scale * toward_nearest_wrong(latents, batch, models)
        start, batch = start[correct], batch.select(correct)
    return unclip.decode(results)


def toward_nearest_wrong(latents: Tensor, batch: Batch, models: Models) -> Tensor:
    def score(at: Tensor) -> Tensor:
        log_chances = models.classifier(models.unclip.decode(at).clamp(0, 1)).log_softmax(1)
        return without_label(log_chances, batch.labels).amax(1)

    return gradient(score, latents)


def advdiffuser(batch: Batch, models: Models, settings: AdvDiffuser) -> Tensor:
    """After each step, sign steps on the latent, within a box that shrinks with the noise."""
    unclip = models.unclip
    latents = batch.noise.stream("latents").normal(*unclip.latent_shape(settings.size))
    condition = unclip.text_condition(batch.prompts)
    seen: list[Tensor] = []

    def classify(at: Tensor) -> Tensor:
        seen.append(models.classifier(unclip.decode(at).clamp(0, 1)))
        return seen[-1]

    for step in unclip.steps(settings.steps):
        centre = unclip.estimate(latents, step, condition, settings.cfg).at(step.next_signal)
        latents, radius, going = centre.clone(), settings.scale * (1 - step.signal), batch
        for _ in range(settings.iterations):
            direction = ascent(classify, latents[going.rows], going).sign()
            correct = seen.pop().argmax(1) == going.labels
            if not len(going := going.select(correct)):
                break
            latents[going.rows] += settings.step_size * direction[correct]
            latents = latents.clamp(centre - radius, centre + radius)
    return unclip.decode(latents)

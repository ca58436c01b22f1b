"""AdvDiff (Dai et al. 2024) and AdvDiffuser (Chen et al. 2023), conditioned on text alone."""

import torch
from torch import Tensor

from riskgen.methods.gradients import ascent, gradient, without_label
from riskgen.methods.interface import Batch, Models
from riskgen.methods.riskydiff import pure_noise
from riskgen.methods.sampling import sample
from riskgen.models.schedule import Estimate
from riskgen.runtime.tensors import as_saved
from riskgen.study.generators import AdvDiff, AdvDiffuser


def advdiff(batch: Batch, models: Models, settings: AdvDiff) -> Tensor:
    """Guide late steps toward the nearest wrong class; on failure, move the start and try again."""
    backbone, steps = models.latent, models.latent.steps(settings.steps)
    start = pure_noise(batch, backbone, settings.size, steps)
    results = torch.empty_like(start)

    def guide(latents: Tensor, _: Estimate, number: int) -> Tensor:
        if 0 < settings.steps - 1 - number <= settings.guided_share * settings.steps:
            return latents + settings.scale * toward_nearest_wrong(latents, batch, models)
        return latents

    for _ in range(settings.rounds):
        denoiser = backbone.denoiser(backbone.text_condition(batch.prompts), settings.cfg)
        latents = sample(denoiser, start, steps, draw=batch.noise.like, nudge=guide)
        results[batch.rows] = latents
        correct = models.classifier(as_saved(backbone.decode(latents))).argmax(1) == batch.labels
        if not (correct.all() if settings.stop == "batch" else correct.any()):
            break
        start = start + settings.restart_scale * toward_nearest_wrong(latents, batch, models)
        start, batch = start[correct], batch.select(correct)
    return backbone.decode(results)


def toward_nearest_wrong(latents: Tensor, batch: Batch, models: Models) -> Tensor:
    def score(at: Tensor) -> Tensor:
        log_probabilities = models.classifier(models.latent.decode(at).clamp(0, 1)).log_softmax(1)
        return without_label(log_probabilities, batch.labels).amax(1)

    return gradient(score, latents)


def advdiffuser(batch: Batch, models: Models, settings: AdvDiffuser) -> Tensor:
    """Sample with sign steps on the latent after each step, in a box that shrinks with noise."""
    backbone, steps = models.latent, models.latent.steps(settings.steps)
    seen: list[Tensor] = []

    def classify(at: Tensor) -> Tensor:
        seen.append(models.classifier(backbone.decode(at).clamp(0, 1)))
        return seen[-1]

    def attack(centre: Tensor, _: Estimate, number: int) -> Tensor:
        latents, radius, going = centre.clone(), settings.scale * (1 - steps[number].signal), batch
        for _iteration in range(settings.iterations):
            direction = ascent(classify, latents[going.rows], going).sign()
            correct = seen.pop().argmax(1) == going.labels
            if not len(going := going.select(correct)):
                break
            latents[going.rows] += settings.step_size * direction[correct]
            latents = latents.clamp(centre - radius, centre + radius)
        return latents

    start = pure_noise(batch, backbone, settings.size, steps)
    denoiser = backbone.denoiser(backbone.text_condition(batch.prompts), settings.cfg)
    return backbone.decode(sample(denoiser, start, steps, draw=batch.noise.like, nudge=attack))

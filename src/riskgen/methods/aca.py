"""Adversarial Content Attack (Chen et al. 2023), with the category's name as the caption."""

import torch
import torch.nn.functional as F
from torch import Tensor

from riskgen.methods.gradients import gradient, unit
from riskgen.methods.interface import Batch, Models
from riskgen.methods.sampling import sample
from riskgen.models.latent import Condition, LatentBackbone, Step
from riskgen.models.schedule import Estimate
from riskgen.runtime.resampling import resized
from riskgen.runtime.tensors import as_saved, per_image
from riskgen.study.attacks import Aca

INVERSION_LR, INVERSION_TOLERANCE = 0.01, 1e-5


def aca(batch: Batch, models: Models, settings: Aca) -> Tensor:
    backbone, classifier, sources = models.latent, models.classifier, batch.inputs
    side = settings.size or backbone.size
    steps = [step._replace(fresh=0) for step in backbone.steps(settings.steps)]
    condition = backbone.text_condition(batch.prompts)
    enlarged = resized(sources, side)
    path = invert(backbone, backbone.encode(enlarged), steps, condition)
    conditions = fit_null_text(backbone, path, steps, condition, settings)

    def denoiser(latents: Tensor, step: Step) -> Estimate:
        return backbone.estimate(latents, step, conditions[steps.index(step)], settings.cfg)

    def picture(latents: Tensor) -> Tensor:
        decoded = backbone.decode(latents).clamp(0, 1)
        return resized(decoded, sources.shape[2:])

    def loss(latents: Tensor) -> Tensor:
        images = picture(latents)
        distance = ((images - sources) / classifier.std).flatten(1).norm(dim=1)
        wrongness = F.cross_entropy(classifier(images), batch.labels, reduction="none")
        return wrongness - settings.fidelity * distance

    shift, velocity = torch.zeros_like(path[0]), torch.zeros_like(path[0])
    results, fooled = sources, torch.zeros_like(batch.labels, dtype=torch.bool)
    for iteration in range(settings.iterations + 1):
        latents = sample(denoiser, path[0] + shift, steps)
        images = picture(latents)
        wrong = classifier(as_saved(images)).argmax(1) != batch.labels
        # The last iterate that fooled the classifier, or else the last of all.
        results, fooled = images.where(per_image(wrong | ~fooled), results), fooled | wrong
        if iteration < settings.iterations:
            # The gradient at the end of sampling stands in for the one at its start.
            velocity = velocity + unit(gradient(loss, latents), 1, batch)
            shift = shift + settings.step_size * velocity.sign()
            shift = shift.clamp(-settings.radius, settings.radius)
    return results


def invert(
    backbone: LatentBackbone, latents: Tensor, steps: list[Step], condition: Condition
) -> list[Tensor]:
    """Run DDIM backward, and return the path from its noisiest latent to the image's own."""
    path = [latents]

    def keep(reached: Tensor, *_: object) -> Tensor:
        path.append(reached)
        return reached

    upward = [Step(step.timestep, step.next_signal, step.signal) for step in reversed(steps)]
    sample(backbone.denoiser(condition, cfg=1), latents, upward, nudge=keep)
    return path[::-1]


def fit_null_text(
    backbone: LatentBackbone,
    path: list[Tensor],
    steps: list[Step],
    condition: Condition,
    settings: Aca,
) -> list[Condition]:
    """Fit an empty prompt for each step, so that guided sampling retraces `path`.

    This follows Mokady et al. 2023.
    """
    latents, conditions = path[0], []
    for number, (step, goal) in enumerate(zip(steps, path[1:], strict=True)):
        null = condition.null_text.clone().requires_grad_()
        optimizer = torch.optim.Adam([null], INVERSION_LR * max(0, 1 - number / 100))

        def advance(null_text: Tensor, start: Tensor = latents, step: Step = step) -> Tensor:
            each = condition._replace(null_text=null_text)  # noqa: B023 (used in this pass only)
            return backbone.estimate(start, step, each, settings.cfg).at(step.next_signal)

        for _ in range(settings.inversion_iterations if settings.cfg != 1 else 0):
            with torch.enable_grad():
                errors = (advance(null) - goal).square().flatten(1)
                # Summed, not averaged, to stay clear of half precision's smallest numbers.
                (null.grad,) = torch.autograd.grad(errors.sum(), null)
            settled = errors.mean(1) < INVERSION_TOLERANCE
            before = null.detach().clone()
            optimizer.step()
            null[settled] = before[settled]
        latents, condition = advance(null.detach()), condition._replace(null_text=null.detach())
        conditions.append(condition)
    return conditions

"""SPSA (Uesato et al. 2018): gradients estimated from queries, and Adam."""

import torch
from torch import Tensor

from riskgen.methods.gradients import lead, project
from riskgen.methods.interface import Batch, Models
from riskgen.methods.purifier import purified
from riskgen.runtime.tensors import per_image
from riskgen.study.attacks import Spsa


def spsa(batch: Batch, models: Models, settings: Spsa) -> Tensor:
    images = batch.inputs.clone()
    optimizer = torch.optim.Adam([images], settings.lr, maximize=True)
    probes = batch.noise.stream("probes")

    def margin(at: Tensor) -> Tensor:
        logits = models.classifier(purified(models.purifier, at, batch.noise))
        return lead(logits, batch.labels)

    for _ in range(settings.steps):
        images.grad = torch.zeros_like(images)
        for _ in range(settings.probes):
            signs = probes.like(images).sign()
            rise = margin(images + settings.radius * signs) - margin(
                images - settings.radius * signs
            )
            images.grad += signs * per_image(rise) / (2 * settings.radius * settings.probes)
        optimizer.step()
        images.copy_(project(images, batch.inputs, settings.eps))
    return images

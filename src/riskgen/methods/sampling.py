"""The one sampling loop, behind every generator, TAIGen and the purifier."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from riskgen.models.schedule import Denoiser, Estimate, Step


def sample(
    denoiser: Denoiser,
    latents: Tensor,
    steps: Sequence[Step],
    *,
    draw: Callable[[Tensor], Tensor] = torch.randn_like,
    push: Callable[[Estimate, int], Estimate] | None = None,
    nudge: Callable[[Tensor, Estimate, int], Tensor] | None = None,
) -> Tensor:
    """Denoise `latents` through `steps`. `draw` gives the noise of steps that need fresh noise.

    `push` changes a step's estimate before it is used. `nudge` changes the latents that the step
    arrives at, and may drop those that are done. Both also get the step's number.
    """
    for number, step in enumerate(steps):
        estimate = denoiser(latents, step)
        if push:
            estimate = push(estimate, number)
        latents = estimate.after(step, draw)
        if nudge and not len(latents := nudge(latents, estimate, number)):
            break
    return latents

"""The two curves by which TAIGen's authors chose their window (sections 3.2, 8 and 9)."""

from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor

from riskgen.methods.interface import Batch, Models
from riskgen.methods.sampling import sample
from riskgen.methods.taigen import taigen
from riskgen.models.ddpm import Ddpm, to_signed
from riskgen.models.schedule import Estimate, Step
from riskgen.study.attacks import Taigen

RADIUS_STRIDE = 10


def angle_curve(
    batch: Batch, models: Models, settings: Taigen, attacked: bool
) -> dict[str, Tensor]:
    """Return the mean angle in degrees between the forward and reverse latent at each level."""
    clean = to_signed(batch.inputs)
    # The chain's first draw, so that both processes pass through the same point at level T.
    forward_noise = batch.noise.stream("chain").like(clean)
    angles = {settings.t: 0.0}

    def observe(t: int, latents: Tensor) -> None:
        forward = models.ddpm.noised(clean, t, forward_noise)
        cosine = F.cosine_similarity(forward.flatten(1), latents.flatten(1)).clamp(-1, 1)
        angles[t] = float(cosine.acos().rad2deg().mean())

    changes = {
        "early_stopping": False,
        "through_denoiser": False,
        "eps": settings.eps if attacked else 0.0,
    }
    taigen(batch, models, settings.model_copy(update=changes), observe)
    return {"t": torch.tensor(list(angles)), "angle": torch.tensor(list(angles.values()))}


def radius_curve(batch: Batch, ddpm: Ddpm) -> dict[str, Tensor]:
    """Return the mean length of latents along deterministic sampling from pure noise."""
    start = batch.noise.stream("radius").like(batch.inputs)
    levels = list(range(len(ddpm.signal) - 1, -1, -RADIUS_STRIDE))
    radii = []

    def measured(latents: Tensor, *_: object) -> Tensor:
        radii.append(latents.flatten(1).norm(dim=1).mean())
        return latents

    def clipping(latents: Tensor, step: Step) -> Estimate:
        clean = ddpm.denoiser()(latents, step).clean.clamp(-1, 1)
        return Estimate(clean, (latents - step.signal**0.5 * clean) / (1 - step.signal) ** 0.5)

    steps = [Step(t - 1, ddpm.signal[t], ddpm.signal[lower]) for t, lower in pairwise(levels)]
    sample(clipping, measured(start), steps, nudge=measured)
    values = torch.tensor(start[0].numel())
    return {"t": torch.tensor(levels), "radius": torch.stack(radii), "values": values}

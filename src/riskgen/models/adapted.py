"""Runs a frozen DDPM or Stable Diffusion together with the adapter that was trained for it."""

import math
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path

import torch
from safetensors.torch import load_file
from torch import Tensor

from riskgen.errors import UserError
from riskgen.models.adapter import Adapter, class_condition, image_condition
from riskgen.models.adapter_encoder import AdapterEncoder, class_means
from riskgen.models.backbone import Backbone, Decoder, Quick
from riskgen.models.ddpm import Ddpm
from riskgen.models.schedule import Denoiser, Estimate, Step, evenly_from, steps_through
from riskgen.runtime.devices import Hardware
from riskgen.runtime.noise import Noise
from riskgen.study.adapters import ADAPTER_WEIGHTS, AdapterCard
from riskgen.study.backbones import kind_of

# With less signal than this, the error of a predicted noise swamps the predicted image.
LEAST_SIGNAL = 0.007
CFG = 5.0
QUICK_ON_PIXELS = Quick(steps=5, push=0.04, retakes=2, stop_below=1e-4)


def load_base(folder: Path, hardware: Hardware, **additions: Path) -> Backbone:
    """Load the frozen backbone that an adapter is trained for."""
    if (kind := kind_of(folder)) in ("ddpm", "stable_diffusion"):
        base = Backbone.of_kind(kind, folder, hardware, **additions)
        if not base.is_distilled:
            return base
    raise UserError(
        f"{folder} cannot be adapted. Name a pixel DDPM, or a Stable Diffusion that is not "
        "distilled to few steps, in a diffusers folder or on the hub."
    )


def used_levels(base: Backbone, size: int) -> int:
    """Count the noise levels, from the lowest, at which an adapter is trained and sampled.

    A larger picture shows through more noise, so it takes more levels to hide it.
    """
    least = LEAST_SIGNAL * min(1.0, base.size / size) ** 2
    return sum(signal >= least for signal in base.schedule.signals)


class Adapted(Backbone):
    """This backbone samples by DDIM. A class's mean embedding takes the place of its prompt."""

    strength = 0.33

    def __init__(
        self, folder: Path, hardware: Hardware, base: Path, encoder: Path, **additions: Path
    ) -> None:
        self._base, card = load_base(base, hardware, **additions), AdapterCard.read(folder)
        self._adapter = Adapter(self._base.unet)
        try:
            self._adapter.load_state_dict(load_file(folder / ADAPTER_WEIGHTS))
        except RuntimeError:
            raise UserError(f"{folder} was trained for another backbone than {base}.") from None
        self._adapter.requires_grad_(False).to(hardware.device)
        self.size, self.memory, self.schedule = card.size, self._base.memory, self._base.schedule
        self._on_pixels = isinstance(self._base, Ddpm)
        self.quick = QUICK_ON_PIXELS if self._on_pixels else self._base.quick
        self._noisiest = used_levels(self._base, self.size) / len(self.schedule.signals)
        self._is_grey = card.grey
        if tiny := self._base.tiny_decoder:
            self.tiny_decoder = partial(self._decoded_by, tiny)
        self._mean_of = cache(lambda prompt: class_means(folder, [prompt]).to(hardware.device))
        # Loaded when first used: most rows start from embeddings that another job has made.
        self._encoder: Callable[[], AdapterEncoder]
        self._encoder = cache(partial(AdapterEncoder, folder, encoder, hardware))

    @property
    def image_encoder(self) -> AdapterEncoder:
        return self._encoder()

    def steps(self, count: int, strength: float = 1.0) -> list[Step]:
        signals = self.schedule.signals
        timesteps = evenly_from(min(strength, self._noisiest), count, len(signals))
        return steps_through(timesteps, signals, 1.0)

    def latent_shape(self, size: int | None) -> tuple[int, int, int]:
        return self._base.latent_shape(size or self.size)

    def text_condition(self, prompts: list[str]) -> Tensor:
        return class_condition(torch.cat([*map(self._mean_of, prompts)]))

    def condition_for(self, prompts: list[str], inputs: Tensor, noise: Noise) -> Tensor:
        if not inputs.shape[1]:
            return self.text_condition(prompts)
        return image_condition(self.image_encoder(inputs) if inputs.ndim == 4 else inputs)

    def denoiser(self, condition: Tensor, cfg: float | None, cfg_from: int = 0) -> Denoiser:
        cfg = CFG if cfg is None else cfg

        def estimate(latents: Tensor, step: Step) -> Estimate:
            timestep = torch.full((1,), step.timestep, device=latents.device)
            output = self._output(latents, timestep, condition)
            if cfg != 1 and step.timestep >= cfg_from:
                blank = self._output(latents, timestep, torch.zeros_like(condition))
                output = blank.lerp(output, cfg)
            found = Estimate.from_output(latents, output, step.signal, self.schedule.prediction)
            if not self._on_pixels:
                return found
            # Guidance overshoots the range of pixels, and later steps would build on that.
            clean = found.clean.clamp(-1, 1)
            noise = (latents - math.sqrt(step.signal) * clean) / math.sqrt(1 - step.signal)
            return Estimate(clean, noise)

        return estimate

    def _output(self, latents: Tensor, timestep: Tensor, condition: Tensor) -> Tensor:
        with self._adapter.steering(condition, timestep):
            return self._base.unprompted(latents, timestep)

    def encode(self, images: Tensor) -> Tensor:
        return self._base.encode(images)

    def decode(self, latents: Tensor) -> Tensor:
        return self._decoded_by(self._base.decode, latents)

    def preview(self, latents: Tensor, least_side: int) -> Tensor:
        return self._decoded_by(partial(self._base.preview, least_side=least_side), latents)

    def _decoded_by(self, decoder: Decoder, latents: Tensor) -> Tensor:
        images = decoder(latents)
        return images.mean(1, keepdim=True).repeat(1, 3, 1, 1) if self._is_grey else images

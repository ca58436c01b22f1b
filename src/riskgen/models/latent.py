"""Holds what latent backbones share: a text-conditioned U-Net, an autoencoder, DDIM's levels."""

from abc import abstractmethod
from functools import lru_cache, partial
from pathlib import Path
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from diffusers import AutoencoderKL, AutoencoderTiny, DDIMScheduler, UNet2DConditionModel
from torch import Tensor, nn

from riskgen.errors import UserError
from riskgen.models.backbone import Backbone, Quick
from riskgen.models.clip import ImageEncoder
from riskgen.models.pretrained import load_pretrained
from riskgen.models.schedule import Denoiser, Estimate, Schedule, Step, evenly_from, steps_through
from riskgen.runtime.devices import Hardware, quick_layout
from riskgen.runtime.noise import Noise
from riskgen.study.backbones import latent_size

# For a backbone that needs half the steps, and so gets fewer and longer pushes.
FEW_STEPS = Quick(steps=3, push=0.1, retakes=1, stop_below=0.03)


class Condition(NamedTuple):
    image: Tensor  # zeros stand for no image
    text: Tensor
    null_text: Tensor
    pooled: Tensor | None = None  # SDXL's summary of each of the two texts
    null_pooled: Tensor | None = None

    def select(self, rows: Tensor) -> "Condition":
        return Condition(*(part[rows] for part in self if part is not None))

    def after_blank(self) -> "Condition":
        """Double the batch, with no condition for its first half."""
        blank = [torch.zeros_like(self.image), self.null_text, self.null_text]
        blank += [] if self.null_pooled is None else [self.null_pooled] * 2
        told = [part for part in self if part is not None]
        return Condition(*map(torch.cat, zip(blank, told, strict=True)))


class LatentBackbone(Backbone):
    quick = Quick(steps=6, push=0.07, retakes=1, stop_below=0.03)
    strength = 0.5
    cfg: float
    image_encoder: ImageEncoder
    # True where the U-Net takes the guidance as a number, in place of a second pass.
    embeds_cfg = False

    def __init__(self, folder: Path, hardware: Hardware, tiny_autoencoder: Path | None) -> None:
        self.device = hardware.device
        self.unet = hardware.frozen(load_pretrained(UNet2DConditionModel, folder / "unet"))
        self.vae = hardware.frozen(load_pretrained(AutoencoderKL, folder / "vae"))
        self._scheduler = DDIMScheduler.from_pretrained(folder / "scheduler")
        self._signals: list[float] = self._scheduler.alphas_cumprod.tolist()
        self.schedule = Schedule(self._signals, self._scheduler.config.prediction_type)
        if not self._signals[-1]:
            raise UserError(
                f"{folder} has a schedule that ends in zero signal, which is not supported."
            )
        self._last_signal = float(self._scheduler.final_alpha_cumprod)
        self._encode_prompt = lru_cache(256)(self._encoded)
        self._stride = 2 ** (len(self.vae.config.block_out_channels) - 1)
        self.size = latent_size(folder)
        if tiny_autoencoder:
            # In the U-Net's precision: it has few weights, but it works on large pictures.
            tiny = nn.Module.to(hardware.frozen(self._tiny(tiny_autoencoder)), self.unet.dtype)
            self.tiny_decoder = partial(decoded_by, tiny)

    def _tiny(self, folder: Path) -> AutoencoderTiny:
        tiny = load_pretrained(AutoencoderTiny, folder)
        config = tiny.config
        stride = config.upsampling_scaling_factor ** (len(config.decoder_block_out_channels) - 1)
        own = self.vae.config.latent_channels, self._stride
        if (config.latent_channels, stride) != own:
            raise UserError(
                f"{folder} is the tiny autoencoder of another backbone. It takes "
                f"{config.latent_channels} channels and enlarges {stride} times, where this "
                f"backbone's takes {own[0]} and enlarges {own[1]} times."
            )
        return tiny

    @abstractmethod
    def _encoded(self, prompt: str) -> Any: ...

    @abstractmethod
    def _output(
        self, latents: Tensor, timestep: Tensor, condition: Condition, cfg: float
    ) -> Tensor:
        """Return the U-Net's own output."""

    @abstractmethod
    def text_condition(self, prompts: list[str]) -> Condition: ...

    @abstractmethod
    def condition(self, prompts: list[str], embeds: Tensor, noise: Tensor) -> Condition:
        """Return the condition for prompts together with raw image embeddings."""

    def condition_for(self, prompts: list[str], inputs: Tensor, noise: Noise) -> Condition:
        if inputs.ndim == 4:
            inputs = self.image_encoder(inputs) if hasattr(self, "image_encoder") else inputs[:, :0]
        if not inputs.shape[1]:
            return self.text_condition(prompts)
        return self.condition(prompts, inputs, noise.stream("embedding noise").like(inputs))

    def latent_shape(self, size: int | None) -> tuple[int, int, int]:
        side, rest = divmod(size or self.size, self._stride)
        if rest:
            raise UserError(f"`size` must be a multiple of {self._stride} for this backbone.")
        return self.unet.config.in_channels, side, side

    def steps(self, count: int, strength: float = 1.0) -> list[Step]:
        if strength < 1:
            timesteps = evenly_from(strength, count, len(self._signals))
        else:
            self._scheduler.set_timesteps(count)
            timesteps = self._scheduler.timesteps.tolist()
        return steps_through(timesteps, self._signals, self._last_signal)

    def quick_steps(self, strength: float) -> list[Step]:
        steps = super().quick_steps(strength)
        if steps[-1].timestep > 1:
            return steps
        # A last step from timestep 1 costs a whole pass and has next to no noise left to remove.
        *early, last, idle = self.steps(len(steps) + 1, strength)
        return [*early, last._replace(next_signal=idle.next_signal, fresh=0.0)]

    def denoiser(self, condition: Condition, cfg: float | None, cfg_from: int = 0) -> Denoiser:
        def estimate(latents: Tensor, step: Step) -> Estimate:
            guided = step.timestep >= cfg_from or self.embeds_cfg
            return self.estimate(latents, step, condition, cfg if guided else 1.0)

        return estimate

    def estimate(
        self, latents: Tensor, step: Step, condition: Condition, cfg: float | None
    ) -> Estimate:
        cfg = self.cfg if cfg is None else cfg
        twice = cfg != 1 and not self.embeds_cfg
        sample = torch.cat([latents, latents]) if twice else latents
        told = condition.after_blank() if twice else condition
        timestep = torch.full((1,), step.timestep, device=self.device)
        output = self._in_own_precision(sample, timestep, told, cfg)
        if twice:
            unconditional, conditional = output.chunk(2)
            output = unconditional.lerp(conditional, cfg)
        return Estimate.from_output(latents, output, step.signal, self.schedule.prediction)

    def unprompted(self, latents: Tensor, timesteps: Tensor) -> Tensor:
        return self._in_own_precision(
            latents, timesteps, self.text_condition([""] * len(latents)), 1
        )

    def _in_own_precision(
        self, latents: Tensor, timesteps: Tensor, condition: Condition, cfg: float
    ) -> Tensor:
        sample = latents.to(self.unet.dtype, memory_format=quick_layout(latents.device))
        told = Condition(*(part.to(self.unet.dtype) for part in condition if part is not None))
        return self._output(sample, timesteps, told, cfg).float()

    def decode(self, latents: Tensor) -> Tensor:
        return decoded_by(self.vae, latents)

    def preview(self, latents: Tensor, least_side: int) -> Tensor:
        if self.tiny_decoder:
            return self.tiny_decoder(latents)
        # Half the side costs a quarter to decode, where the classifier scales down anyway.
        halved = min(latents.shape[2:]) * self._stride >= 2 * least_side
        return self.decode(F.avg_pool2d(latents, 2) if halved else latents)

    def compilable(self) -> list[tuple[object, str]]:
        return [(self, "unet"), (self.vae, "decoder")]

    def encode(self, images: Tensor) -> Tensor:
        pixels = (images * 2 - 1).to(self.vae.dtype, memory_format=quick_layout(images.device))
        posterior = self.vae.encode(pixels).latent_dist
        return posterior.mean.float() * self.vae.config.scaling_factor


def decoded_by(autoencoder: Any, latents: Tensor) -> Tensor:
    scaled = latents / autoencoder.config.scaling_factor
    scaled = scaled.to(autoencoder.dtype, memory_format=quick_layout(scaled.device))
    return (autoencoder.decode(scaled).sample.float() + 1) / 2

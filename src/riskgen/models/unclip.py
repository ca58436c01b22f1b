"""A backbone in the layout of Stable unCLIP, published or compact."""

import json
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import torch
from diffusers import (
    AutoencoderKL,
    DDIMScheduler,
    DDPMScheduler,
    StableUnCLIPImageNormalizer,
    UNet2DConditionModel,
)
from diffusers.models.embeddings import get_timestep_embedding
from torch import Tensor
from transformers import CLIPTextModel, CLIPTokenizer

from riskgen.errors import UserError
from riskgen.models.clip import ImageEncoder
from riskgen.models.pretrained import load_pretrained
from riskgen.models.schedule import Estimate
from riskgen.runtime.devices import Hardware

# RiskyDiff's settings for the published checkpoints, whose own size is 768 px.
PUBLISHED_CFG, PUBLISHED_SIZE = 10.0, 512


class Condition(NamedTuple):
    image: Tensor
    text: Tensor
    null_text: Tensor

    def select(self, rows: Tensor) -> "Condition":
        return Condition(*(part[rows] for part in self))


class Step(NamedTuple):
    timestep: int
    signal: float
    next_signal: float


class Unclip:
    def __init__(self, folder: Path, hardware: Hardware) -> None:
        def part(model: Any, name: str) -> Any:
            return hardware.frozen(load_pretrained(model, folder / name))

        self.device = hardware.device
        self.unet = part(UNet2DConditionModel, "unet")
        self.vae = part(AutoencoderKL, "vae")
        self.image_encoder = ImageEncoder(folder, hardware)
        self._text_encoder = part(CLIPTextModel, "text_encoder")
        self._tokenizer = CLIPTokenizer.from_pretrained(folder / "tokenizer")
        self._normalizer = load_pretrained(StableUnCLIPImageNormalizer, folder / "image_normalizer")
        self._noiser = DDPMScheduler.from_pretrained(folder / "image_noising_scheduler")
        self._scheduler = DDIMScheduler.from_pretrained(folder / "scheduler")
        self._encode_prompt = lru_cache(256)(self._encoded)

        self._stride = 2 ** (len(self.vae.config.block_out_channels) - 1)
        own = folder / "sampling.json"
        defaults = json.loads(own.read_bytes()) if own.exists() else {}
        native = self.unet.config.sample_size * self._stride
        self.size: int = defaults.get("size", min(native, PUBLISHED_SIZE))
        self.cfg: float = defaults.get("cfg", PUBLISHED_CFG)

    def latent_shape(self, size: int | None) -> tuple[int, int, int]:
        side, rest = divmod(size or self.size, self._stride)
        if rest:
            raise UserError(f"`size` must be a multiple of {self._stride} for this backbone.")
        return self.unet.config.in_channels, side, side

    def steps(self, count: int) -> list[Step]:
        """DDIM's levels, from the noisiest. The last goes to timestep 0, not to a signal of 1."""
        self._scheduler.set_timesteps(count)
        timesteps = self._scheduler.timesteps.tolist()
        signals = self._scheduler.alphas_cumprod[[*timesteps, 0]].tolist()
        return [Step(*each) for each in zip(timesteps, signals, signals[1:], strict=False)]

    def condition(self, prompts: list[str], embeds: Tensor, noise: Tensor) -> Condition:
        """From raw image embeddings, noised at level 0 as the published pipeline does."""
        mean, std = (part.to(embeds) for part in (self._normalizer.mean, self._normalizer.std))
        scaled = Estimate((embeds - mean) / std, noise).at(float(self._noiser.alphas_cumprod[0]))
        level = get_timestep_embedding(
            embeds.new_zeros(len(embeds)), embeds.shape[1], True, downscale_freq_shift=0
        )
        image = torch.cat([scaled * std + mean, level], 1).detach()
        return self.text_condition(prompts)._replace(image=image)

    def text_condition(self, prompts: list[str]) -> Condition:
        text = torch.cat([self._encode_prompt(prompt) for prompt in prompts])
        image = text.new_zeros(len(text), self.unet.config.projection_class_embeddings_input_dim)
        return Condition(image, text, self._encode_prompt("").expand_as(text))

    def _encoded(self, prompt: str) -> Tensor:
        tokens = self._tokenizer(prompt, padding="max_length", truncation=True, return_tensors="pt")
        return self._text_encoder(tokens.input_ids.to(self.device)).last_hidden_state.float()

    def estimate(
        self, latents: Tensor, step: Step, condition: Condition, cfg: float | None
    ) -> Estimate:
        cfg = self.cfg if cfg is None else cfg
        inputs = [latents, condition.text, condition.image]
        if cfg != 1:
            blank = [latents, condition.null_text, torch.zeros_like(condition.image)]
            inputs = [torch.cat(pair) for pair in zip(blank, inputs, strict=True)]
        sample, text, image = (each.to(self.unet.dtype) for each in inputs)
        sample = sample.contiguous(memory_format=torch.channels_last)
        timestep = torch.full((1,), step.timestep, device=self.device)
        output = self.unet(sample, timestep, text, class_labels=image).sample.float()
        if cfg != 1:
            unconditional, conditional = output.chunk(2)
            output = unconditional.lerp(conditional, cfg)
        kind = self._scheduler.config.prediction_type
        return Estimate.from_output(latents, output, step.signal, kind)

    def decode(self, latents: Tensor) -> Tensor:
        """Images on the [0, 1] scale, not yet clamped."""
        scaled = latents / self.vae.config.scaling_factor
        scaled = scaled.to(self.vae.dtype, memory_format=torch.channels_last)
        return (self.vae.decode(scaled).sample.float() + 1) / 2

    def encode(self, images: Tensor) -> Tensor:
        posterior = self.vae.encode((images * 2 - 1).to(self.vae.dtype)).latent_dist
        return posterior.mean.float() * self.vae.config.scaling_factor

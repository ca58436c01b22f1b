"""Compact backbones for images that no published model covers."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
import torch.nn.functional as F
from diffusers import (
    AutoencoderKL,
    DDIMScheduler,
    DDPMPipeline,
    DDPMScheduler,
    StableUnCLIPImageNormalizer,
    StableUnCLIPImg2ImgPipeline,
)
from diffusers.models.embeddings import get_timestep_embedding
from torch import Tensor, nn
from transformers import CLIPImageProcessor, CLIPTextModel

from riskgen.data.loader import Images
from riskgen.data.view import square
from riskgen.models import compact
from riskgen.models.architectures import PoolTo
from riskgen.runtime.tensors import per_image, sent, to_tensor
from riskgen.study.training import BackboneTraining, Training
from riskgen.training.loop import fit

DEFAULT_WIDTH = {"unclip": 32, "ddpm": 16}
# Stable unCLIP's 10 saturates the samples of a network this small.
COMPACT_CFG = 2.0
UNCONDITIONAL_SHARE = 0.1
# Draws from a diagonal Gaussian miss the real embeddings' manifold; the U-Net must tolerate that.
EMBEDDING_JITTER = 0.3
LATENT_SCHEDULE = {
    "beta_start": 0.00085,
    "beta_end": 0.012,
    "beta_schedule": "scaled_linear",
    "prediction_type": "v_prediction",
    "clip_sample": False,
    "steps_offset": 1,
}


@dataclass
class _Trainer:
    pictures: Images
    labels: Tensor
    seed: int
    device: torch.device
    scratch: Path

    def centred(self, pixels: np.ndarray) -> Tensor:
        return to_tensor(pixels, self.device) * 2 - 1

    @torch.no_grad()
    def encode_all(self, encode: Callable[[Tensor], Tensor]) -> Tensor:
        return torch.cat([encode(self.centred(each)) for each in self.pictures.batches(256)])

    def fit(
        self,
        name: str,
        model: nn.Module,
        loss: Callable[[Any], Tensor],
        steps: int,
        batch_size: int = 64,
        read: Callable[[list[int]], Any] | None = None,
    ) -> None:
        recipe = Training(steps=max(1, steps), batch_size=batch_size, clip_norm=1, weight_decay=0)
        everything = [np.arange(len(self.pictures))]
        model, checkpoint = model.to(self.device), self.scratch / f"{name}.pt"
        fit(model, loss, everything, recipe, self.seed, read=read, checkpoint=checkpoint)


def train_backbone(
    rows: pd.DataFrame,
    prompts: list[str],
    settings: BackboneTraining,
    seed: int,
    device: torch.device,
    folder: Path,
    scratch: Path,
) -> None:
    """Fit a backbone to these images and save it as a diffusers pipeline."""
    view = square(settings.size)
    labels = torch.tensor(rows["label"].to_numpy(), device=device)
    trainer = _Trainer(Images(rows, view, cache=True), labels, seed, device, scratch)
    width = settings.width or DEFAULT_WIDTH[settings.kind]
    torch.manual_seed(seed)
    if settings.kind == "ddpm":
        _train_ddpm(trainer, settings.size, width, settings.steps, folder)
    else:
        _train_unclip(trainer, prompts, settings.size, width, settings.steps, folder)


def _train_ddpm(trainer: _Trainer, size: int, width: int, steps: int, folder: Path) -> None:
    unet, scheduler = compact.pixel_unet(size, width), DDPMScheduler()

    def loss(pixels: np.ndarray) -> Tensor:
        clean = trainer.centred(pixels)
        # Attacks and purifiers work at low noise, so those levels are drawn more often.
        levels = (torch.rand(len(clean), device=clean.device) ** 1.5 * 1000).long()
        noise = torch.randn_like(clean)
        predicted = unet(scheduler.add_noise(clean, noise, levels), levels).sample
        # An error in the noise is magnified in the image at high levels, where shapes are decided.
        weights = per_image(1 + 4 * levels / 1000)
        return (weights * (predicted - noise).square()).mean()

    unet.to(memory_format=torch.channels_last)
    trainer.fit("unet", unet, loss, steps, batch_size=32, read=trainer.pictures.__getitem__)
    unet.to("cpu", memory_format=torch.contiguous_format).half()
    DDPMPipeline(unet, scheduler).save_pretrained(folder)


def _train_unclip(
    trainer: _Trainer, prompts: list[str], size: int, width: int, steps: int, folder: Path
) -> None:
    tokenizer = compact.tokenizer(prompts)
    tokens = tokenizer([*prompts, ""], padding="max_length", return_tensors="pt").input_ids
    tokens = tokens.to(trainer.device)
    encoder, tower = compact.image_encoder(size, width), compact.text_tower(tokenizer)
    vae = compact.autoencoder(size, width)
    unet = compact.latent_unet(size // 2 ** (len(vae.config.block_out_channels) - 1), width)

    _train_clip(trainer, encoder, tower, tokens[:-1], steps // 2)
    _train_autoencoder(trainer, vae, steps // 5)
    latents = trainer.encode_all(lambda images: vae.encode(images).latent_dist.mean)
    vae.register_to_config(scaling_factor=1 / float(latents.std()))
    embeds = trainer.encode_all(lambda images: encoder(images).image_embeds)
    states = tower(tokens).last_hidden_state
    _train_latent_unet(trainer, unet, latents * vae.config.scaling_factor, embeds, states, steps)

    text_encoder = CLIPTextModel(tower.config)
    text_encoder.load_state_dict(tower.text_model.state_dict())
    for network in (encoder, tower, text_encoder, vae, unet):
        network.to("cpu", memory_format=torch.contiguous_format).half()
    StableUnCLIPImg2ImgPipeline(
        feature_extractor=CLIPImageProcessor(
            size={"shortest_edge": size}, crop_size=size, image_mean=[0.5] * 3, image_std=[0.5] * 3
        ),
        image_encoder=encoder,
        image_normalizer=StableUnCLIPImageNormalizer(compact.EMBED_WIDTH),
        image_noising_scheduler=DDPMScheduler(beta_schedule="squaredcos_cap_v2"),
        tokenizer=tokenizer,
        text_encoder=text_encoder,
        unet=unet,
        scheduler=DDIMScheduler(**LATENT_SCHEDULE, set_alpha_to_one=False),
        vae=vae,
    ).save_pretrained(folder)
    tower.save_pretrained(folder / "text_tower")
    (folder / "sampling.json").write_text(json.dumps({"size": size, "cfg": COMPACT_CFG}) + "\n")


def _train_clip(
    trainer: _Trainer, encoder: nn.Module, tower: nn.Module, tokens: Tensor, steps: int
) -> None:
    """Match images to their category's name, and keep their look in the embedding as well."""
    thumbnail = 14
    sketcher = nn.Sequential(
        nn.Linear(compact.EMBED_WIDTH, 256), nn.GELU(), nn.Linear(256, 3 * thumbnail**2)
    )

    def read(rows: list[int]) -> tuple[np.ndarray, Tensor]:
        return trainer.pictures[rows], torch.tensor(rows)

    def loss(batch: tuple[np.ndarray, Tensor]) -> Tensor:
        images, rows = trainer.centred(batch[0]), sent(batch[1], trainer.device)
        embeds = encoder(images + 0.1 * torch.randn_like(images)).image_embeds
        logits = embeds @ tower(tokens).text_embeds.T / compact.EMBED_WIDTH**0.5
        look = PoolTo(thumbnail)(images).flatten(1)
        naming = F.cross_entropy(logits, trainer.labels[rows], label_smoothing=0.05)
        return naming + 10 * F.mse_loss(sketcher(embeds), look)

    trainer.fit("clip", nn.ModuleList([encoder, tower, sketcher]), loss, steps, read=read)


def _train_autoencoder(trainer: _Trainer, vae: AutoencoderKL, steps: int) -> None:
    def loss(pixels: np.ndarray) -> Tensor:
        images = trainer.centred(pixels)
        posterior = vae.encode(images).latent_dist
        decoded = vae.decode(posterior.sample()).sample
        return F.l1_loss(decoded, images) + 0.01 * posterior.kl().mean() / images[0].numel()

    vae.to(memory_format=torch.channels_last)
    trainer.fit("vae", vae, loss, steps, batch_size=32, read=trainer.pictures.__getitem__)


def _train_latent_unet(
    trainer: _Trainer, unet: nn.Module, latents: Tensor, embeds: Tensor, states: Tensor, steps: int
) -> None:
    """Train the U-Net. `states` holds each category's text encoding, then the empty prompt's."""
    scheduler = DDPMScheduler(**LATENT_SCHEDULE)
    level_zero = get_timestep_embedding(
        torch.zeros(1, device=trainer.device), compact.EMBED_WIDTH, True, downscale_freq_shift=0
    )
    jitter = EMBEDDING_JITTER * embeds.std(0)

    def loss(rows: Tensor) -> Tensor:
        clean, count = latents[rows], len(rows)
        levels = torch.randint(1000, (count,), device=clean.device)
        noise = torch.randn_like(clean)
        jittered = embeds[rows] + jitter * torch.randn_like(embeds[rows])
        condition = torch.cat([jittered, level_zero.expand(count, -1)], 1)
        # Both conditions are dropped together for classifier-free guidance, and sometimes the
        # image's alone, for the baselines that sample from text.
        draw = torch.rand(count, device=clean.device)
        text = states[trainer.labels[rows].masked_fill(draw < UNCONDITIONAL_SHARE, -1)]
        condition = condition * (draw >= 2.5 * UNCONDITIONAL_SHARE)[:, None]
        noisy = scheduler.add_noise(clean, noise, levels)
        predicted = unet(noisy, levels, text, class_labels=condition).sample
        return F.mse_loss(predicted, scheduler.get_velocity(clean, noise, levels))

    trainer.fit("unet", unet.to(memory_format=torch.channels_last), loss, steps)

"""Runs a backbone in the layout of Stable unCLIP, published or compact."""

from pathlib import Path

import torch
from diffusers import DDPMScheduler, StableUnCLIPImageNormalizer
from diffusers.models.embeddings import get_timestep_embedding
from torch import Tensor
from transformers import CLIPTextModel, CLIPTokenizer

from riskgen.models.clip import ImageEncoder
from riskgen.models.latent import FEW_STEPS, Condition, LatentBackbone
from riskgen.models.pretrained import load_pretrained
from riskgen.models.schedule import Estimate
from riskgen.runtime.devices import Hardware
from riskgen.study.backbones import own_defaults

PUBLISHED_CFG, COMPACT_SIZE = 10.0, 64


class Unclip(LatentBackbone):
    def __init__(
        self, folder: Path, hardware: Hardware, tiny_autoencoder: Path | None = None
    ) -> None:
        super().__init__(folder, hardware, tiny_autoencoder)
        self.image_encoder = ImageEncoder(folder / "image_encoder", hardware)
        self._text_encoder = hardware.frozen(
            load_pretrained(CLIPTextModel, folder / "text_encoder")
        )
        self._tokenizer = CLIPTokenizer.from_pretrained(folder / "tokenizer")
        normalizer = load_pretrained(StableUnCLIPImageNormalizer, folder / "image_normalizer")
        self._mean, self._std = (
            part.detach().float().to(self.device) for part in (normalizer.mean, normalizer.std)
        )
        noiser = DDPMScheduler.from_pretrained(folder / "image_noising_scheduler")
        self._embedding_signal = float(noiser.alphas_cumprod[0])
        # As in RiskyDiff's code, the last step goes to timestep 0, not to a signal of 1.
        self._last_signal = self._signals[0]
        self.cfg = own_defaults(folder).get("cfg", PUBLISHED_CFG)
        if self.size <= COMPACT_SIZE:
            self.quick = FEW_STEPS

    def condition(self, prompts: list[str], embeds: Tensor, noise: Tensor) -> Condition:
        """Condition on raw image embeddings, noised at level 0 as the published pipeline does."""
        mean, std = self._mean.to(embeds), self._std.to(embeds)
        scaled = Estimate((embeds - mean) / std, noise).at(self._embedding_signal)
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

    def _output(
        self, latents: Tensor, timestep: Tensor, condition: Condition, cfg: float
    ) -> Tensor:
        return self.unet(latents, timestep, condition.text, class_labels=condition.image).sample

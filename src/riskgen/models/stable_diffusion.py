"""Runs Stable Diffusion 1.x, 2.x and XL, their few-step distillations, and their IP-Adapters."""

import math
from functools import cache
from pathlib import Path
from typing import Any

import torch
from diffusers import LCMScheduler, StableDiffusionPipeline, StableDiffusionXLPipeline
from diffusers.models.embeddings import ImageProjection
from torch import Tensor
from transformers import CLIPTextModel, CLIPTextModelWithProjection, CLIPTokenizer

from riskgen.errors import UserError
from riskgen.models.clip import ImageEncoder
from riskgen.models.latent import FEW_STEPS, Condition, LatentBackbone
from riskgen.models.pretrained import load_pretrained
from riskgen.models.schedule import Step, steps_through
from riskgen.runtime.devices import Hardware
from riskgen.study.backbones import own_defaults

# The defaults of diffusers' pipelines.
CFG, XL_CFG, LCM_CFG = 7.5, 5.0, 8.5
# A Turbo checkpoint is distilled to make a whole image in one step.
TURBO = FEW_STEPS._replace(steps=2)


class StableDiffusion(LatentBackbone):
    """This backbone samples by DDIM.

    A distilled checkpoint, told by its scheduler, keeps its own sampler.
    """

    def __init__(
        self,
        folder: Path,
        hardware: Hardware,
        tiny_autoencoder: Path | None = None,
        adapter: Path | None = None,
        adapter_encoder: Path | None = None,
    ) -> None:
        super().__init__(folder, hardware, tiny_autoencoder)
        self._is_xl = self.unet.config.addition_embed_type == "text_time"
        self._pipeline = self._text_pipeline(folder, hardware)
        if self._is_xl and self.vae.dtype == torch.float16 and self.vae.config.force_upcast:
            self.vae.float()  # its activations overflow float16

        self._adapter_width = 0
        if adapter and adapter_encoder:
            self.image_encoder = ImageEncoder(adapter_encoder, hardware)
            self._add_adapter(adapter)

        config = LCMScheduler.load_config(folder / "scheduler")
        sampler = config["_class_name"]
        self._lcm = LCMScheduler.from_config(config) if sampler == "LCMScheduler" else None
        self._turbo = sampler.startswith("Euler") and config.get("timestep_spacing") == "trailing"
        self._ancestral = self._turbo and "Ancestral" in sampler
        self.embeds_cfg = self.unet.config.time_cond_proj_dim is not None
        self._embedded_cfg = cache(self._cfg_embedding)
        self.cfg = XL_CFG if self._is_xl else CFG
        self.is_distilled = bool(self._lcm or self._turbo)
        if self.is_distilled:
            self.cfg = LCM_CFG if self.embeds_cfg else 1.0
            self.quick, self._last_signal = TURBO if self._turbo else FEW_STEPS, 1.0
        self.cfg = own_defaults(folder).get("cfg", self.cfg)

    def _text_pipeline(self, folder: Path, hardware: Hardware) -> Any:
        """Build diffusers' own pipeline.

        It knows how each family reads a prompt and takes an adapter.
        """
        parts = {"vae": self.vae, "unet": self.unet, "scheduler": self._scheduler}
        towers = {"": CLIPTextModel} | ({"_2": CLIPTextModelWithProjection} if self._is_xl else {})
        for end, tower in towers.items():
            parts[f"tokenizer{end}"] = CLIPTokenizer.from_pretrained(folder / f"tokenizer{end}")
            encoder = load_pretrained(tower, folder / f"text_encoder{end}")
            parts[f"text_encoder{end}"] = hardware.frozen(encoder)
        if not self._is_xl:
            unchecked = {"safety_checker": None, "requires_safety_checker": False}
            return StableDiffusionPipeline(**parts, **unchecked, feature_extractor=None)
        zeros = StableDiffusionXLPipeline.load_config(folder).get(
            "force_zeros_for_empty_prompt", True
        )
        return StableDiffusionXLPipeline(
            **parts, force_zeros_for_empty_prompt=zeros, add_watermarker=False
        )

    def _add_adapter(self, file: Path) -> None:
        try:
            self._pipeline.load_ip_adapter(str(file.parent), "", file.name, None)
        except (OSError, KeyError, ValueError, RuntimeError) as error:
            raise UserError(f"{file} is no IP-Adapter for this backbone: {error}") from None
        (projection,) = self.unet.requires_grad_(False).encoder_hid_proj.image_projection_layers
        if not isinstance(projection, ImageProjection):
            raise UserError(
                f"{file} takes an image's patches, and RiskyDiff draws one embedding. "
                "Name an IP-Adapter that is not a `plus` or `face` one."
            )
        self._adapter_width = projection.image_embeds.in_features
        if self._adapter_width != self.image_encoder.width:
            raise UserError(
                f"{file} takes embeddings {self._adapter_width} wide, and its `image_encoder` "
                f"gives {self.image_encoder.width}."
            )

    def steps(self, count: int, strength: float = 1.0) -> list[Step]:
        if not self._lcm:
            steps = super().steps(count, strength)
            return [step.ancestral() for step in steps] if self._ancestral else steps
        if count > (most := int(self._lcm.config.original_inference_steps * strength)):
            raise UserError(f"At this `strength`, this LCM has {most} levels. Lower `steps`.")
        self._lcm.set_timesteps(count, strength=strength)
        # A consistency model keeps none of the old noise. Its skip term, under 1e-5, is left out.
        steps = steps_through(self._lcm.timesteps.tolist(), self._signals, 1.0)
        return [step._replace(fresh=math.sqrt(1 - step.next_signal)) for step in steps]

    def pure_noise(self, noise: Tensor, first: Step) -> Tensor:
        return noise * math.sqrt(1 - first.signal) if self._turbo else noise

    def condition(self, prompts: list[str], embeds: Tensor, noise: Tensor) -> Condition:
        return self.text_condition(prompts)._replace(image=embeds)

    def text_condition(self, prompts: list[str]) -> Condition:
        encoded = zip(*map(self._encode_prompt, prompts), strict=True)
        texts = [torch.cat(part).float() for part in encoded]
        return Condition(texts[0].new_zeros(len(prompts), self._adapter_width), *texts)

    def _encoded(self, prompt: str) -> tuple[Tensor, ...]:
        return self._pipeline.encode_prompt(
            prompt, device=self.device, num_images_per_prompt=1, do_classifier_free_guidance=True
        )

    def _cfg_embedding(self, cfg: float) -> Tensor:
        """Return the embedding of the guidance scale.

        diffusers makes it on the host, so it is copied once and not at each step.
        """
        weight, width = torch.tensor([cfg - 1.0]), self.unet.config.time_cond_proj_dim
        embedding = self._pipeline.get_guidance_scale_embedding(weight, width)
        return embedding.to(self.device, self.unet.dtype)

    def _output(
        self, latents: Tensor, timestep: Tensor, condition: Condition, cfg: float
    ) -> Tensor:
        added: dict[str, Any] = {}
        if self._adapter_width:
            added["image_embeds"] = [condition.image[:, None]]
        if self._is_xl:
            size = [side * self._stride for side in latents.shape[2:]]
            # Filled on the device, as a copy from the host would wait for it.
            columns = [latents.new_full((len(latents),), each) for each in (*size, 0, 0, *size)]
            uncropped = torch.stack(columns, 1)
            added |= {"text_embeds": condition.pooled, "time_ids": uncropped}
        guidance = self._embedded_cfg(cfg).expand(len(latents), -1) if self.embeds_cfg else None
        return self.unet(
            latents, timestep, condition.text, timestep_cond=guidance, added_cond_kwargs=added
        ).sample

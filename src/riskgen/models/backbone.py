"""Defines what every diffusion backbone offers a method. Its vendor's conventions stop here."""

import importlib
import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor

from riskgen.errors import UserError
from riskgen.models.cards import BackboneCard
from riskgen.models.schedule import Denoiser, Schedule, Step
from riskgen.runtime.devices import Hardware
from riskgen.runtime.noise import Noise
from riskgen.study.backbones import BACKBONES

Decoder = Callable[[Tensor], Tensor]  # latents to images on the [0, 1] scale, not yet clamped
# The share of a smooth picture's variance that a tiny decoder may miss. A wrong one misses all.
MOST_MISSED, TRIAL_SIDE = 0.5, 128


class Quick(NamedTuple):
    """This holds what `fast` leaves to the backbone. Raise QUICK_REVISION with a change."""

    steps: int
    push: float  # the longest move of a predicted clean latent, as the RMS over its values
    retakes: int
    stop_below: float


class Backbone(ABC):
    size: int  # the side of its images
    quick: Quick
    strength: float  # how far it noises a real image, unless told
    # About how many times a classifier's activations it keeps for each side of an image.
    memory: int = 1
    # A small network that imitates `decode`, for guidance.
    tiny_decoder: Decoder | None = None
    is_distilled = False  # to few steps
    schedule: Schedule
    unet: Any

    @staticmethod
    def load(card: BackboneCard, hardware: Hardware) -> "Backbone":
        return Backbone.of_kind(card.kind, card.folder, hardware, **card.additions)

    @staticmethod
    def of_kind(kind: str, folder: Path, hardware: Hardware, **additions: Path) -> "Backbone":
        # On demand: diffusers takes seconds to import, which other jobs should not pay.
        module, _, name = BACKBONES[kind].loader.partition(":")
        family = getattr(importlib.import_module(f"riskgen.models.{module}"), name)
        backbone = family(folder, hardware, **additions)
        backbone.check_tiny_decoder(hardware.device)
        return backbone

    @torch.no_grad()
    def check_tiny_decoder(self, device: torch.device) -> None:
        """Refuse a tiny decoder made for another autoencoder, even if its shape is right."""
        if not self.tiny_decoder:
            return
        wave = torch.linspace(0, 2 * math.pi, min(self.size, TRIAL_SIDE), device=device).sin()
        latents = self.encode((0.5 + 0.45 * wave.outer(wave)).expand(1, 3, -1, -1))
        full, tiny = self.decode(latents), self.tiny_decoder(latents)
        if (tiny - full).square().mean() > MOST_MISSED * full.var():
            raise UserError(
                "The tiny autoencoder does not imitate this backbone's own: they decode one latent "
                "to different pictures. Name a fitting one, or set `tiny_autoencoder: none`."
            )

    @abstractmethod
    def steps(self, count: int, strength: float = 1.0) -> list[Step]:
        """Return the steps to take, starting `strength` of the way from an image to pure noise."""

    def quick_steps(self, strength: float) -> list[Step]:
        """Return the `fast` recipe's steps, for a study that gives no number."""
        return self.steps(self.quick.steps, strength)

    @abstractmethod
    def latent_shape(self, size: int | None) -> tuple[int, int, int]: ...

    def pure_noise(self, noise: Tensor, first: Step) -> Tensor:
        return noise

    @abstractmethod
    def condition_for(self, prompts: list[str], inputs: Tensor, noise: Noise) -> Any:
        """Return the denoiser's condition for a batch. `inputs` are embeddings, images or empty."""

    @abstractmethod
    def denoiser(self, condition: Any, cfg: float | None, cfg_from: int = 0) -> Denoiser:
        """Return the denoiser for a condition.

        Classifier-free guidance may be left out below the timestep `cfg_from`, to save time.
        """

    def unprompted(self, latents: Tensor, timesteps: Tensor) -> Tensor:
        """Return the U-Net's output with no condition, which is what an adapter changes."""
        raise NotImplementedError

    @abstractmethod
    def encode(self, images: Tensor) -> Tensor: ...

    @abstractmethod
    def decode(self, latents: Tensor) -> Tensor:
        """Return images on the [0, 1] scale, not yet clamped."""

    def preview(self, latents: Tensor, least_side: int) -> Tensor:
        """Decode more cheaply than `decode`, for guidance."""
        return self.decode(latents)

    def compilable(self) -> list[tuple[object, str]]:
        """List the networks that a long job on a GPU compiles, each as its owner and attribute."""
        return []

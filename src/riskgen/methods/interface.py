"""What a method is given. A method is a function (batch, models, settings) -> images in [0, 1]."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from riskgen.models.cards import BackboneCard
from riskgen.runtime.devices import Hardware
from riskgen.runtime.noise import Noise

if TYPE_CHECKING:
    from riskgen.methods.purifier import Purifier
    from riskgen.models.classifier import Classifier
    from riskgen.models.ddpm import Ddpm
    from riskgen.models.unclip import Unclip


@dataclass(frozen=True)
class Batch:
    inputs: Tensor  # source images for an attack, image embeddings for a generator
    labels: Tensor
    prompts: list[str]
    noise: Noise
    rows: Tensor  # each sample's place in the batch that the method was first given
    zero_gradients: Tensor  # counted for that first batch

    @classmethod
    def of(cls, inputs: Tensor, labels: Tensor, prompts: list[str], noise: Noise) -> Batch:
        rows = torch.arange(len(labels), device=labels.device)
        return cls(inputs, labels, prompts, noise, rows, torch.zeros_like(rows))

    def __len__(self) -> int:
        return len(self.prompts)

    def with_noise(self, stream: str) -> Batch:
        return replace(self, noise=self.noise.stream(stream))

    def select(self, kept: Tensor) -> Batch:
        """The samples where `kept` is true."""
        at = kept.nonzero()[:, 0]
        prompts = [self.prompts[i] for i in at.tolist()]
        noise = self.noise.select(at)
        return Batch(
            self.inputs[at], self.labels[at], prompts, noise, self.rows[at], self.zero_gradients
        )


class Models:
    """Those of these that the method's registry row asks for are set."""

    classifier: Classifier
    ddpm: Ddpm
    unclip: Unclip
    text_embeds: Tensor  # by label
    purifier: Purifier | None = None

    def __init__(self, **models: Any) -> None:
        vars(self).update(models)

    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any:
            key = "text_embeds: true" if name == "text_embeds" else "diffusion: NAME"
            hint = f" Add `{key}` to its row." if name in Models.__annotations__ else ""
            raise AttributeError(f"The method has no models.{name}.{hint}")

    def add_backbone(self, card: BackboneCard, hardware: Hardware) -> None:
        # diffusers takes seconds to import, which jobs without a backbone should not pay.
        if card.kind == "ddpm":
            from riskgen.models.ddpm import Ddpm

            self.ddpm = Ddpm(card.folder, hardware)
        else:
            from riskgen.models.unclip import Unclip

            self.unclip = Unclip(card.folder, hardware)

"""What a method is given. A method is a function (batch, models, settings) -> images in [0, 1]."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from riskgen.errors import UserError
from riskgen.runtime.noise import Noise

if TYPE_CHECKING:
    from riskgen.methods.purifier import Purifier
    from riskgen.models.backbone import Backbone
    from riskgen.models.classifier import Classifier
    from riskgen.models.ddpm import Ddpm
    from riskgen.models.latent import LatentBackbone


@dataclass(frozen=True)
class Batch:
    inputs: Tensor  # what its source gives: images, image embeddings, or nothing (N, 0)
    labels: Tensor
    prompts: list[str]
    noise: Noise
    rows: Tensor  # each sample's place in the batch that the method was first given
    zero_gradients: Tensor  # counted for that first batch
    broken_gradients: Tensor  # likewise, those that were NaN or infinite
    notes: list[dict[str, Any]]  # for each sample of that batch, columns to add to its record

    @classmethod
    def of(cls, inputs: Tensor, labels: Tensor, prompts: list[str], noise: Noise) -> Batch:
        rows = torch.arange(len(labels), device=labels.device)
        zero, broken = torch.zeros_like(rows), torch.zeros_like(rows)
        return cls(inputs, labels, prompts, noise, rows, zero, broken, [{} for _ in prompts])

    def __len__(self) -> int:
        return len(self.prompts)

    def note_gradients(self, largest: Tensor) -> None:
        """Count zero and broken gradients, by each sample's largest value.

        This does not wait for the device.
        """
        self.zero_gradients.index_add_(0, self.rows, (largest == 0).long())
        self.broken_gradients.index_add_(0, self.rows, (~largest.isfinite()).long())

    def check_gradients(self) -> None:
        if self.broken_gradients.any():
            raise UserError(
                "A gradient is NaN or infinite. Set `precision: float32`, or check your loss."
            )

    def with_noise(self, stream: str) -> Batch:
        return replace(self, noise=self.noise.stream(stream))

    def select(self, kept: Tensor) -> Batch:
        """Return a batch of the samples where `kept` is true."""
        at = kept.nonzero()[:, 0]
        prompts = [self.prompts[i] for i in at.tolist()]
        inputs, labels, rows, noise = (
            self.inputs[at],
            self.labels[at],
            self.rows[at],
            self.noise.select(at),
        )
        return replace(self, inputs=inputs, labels=labels, prompts=prompts, noise=noise, rows=rows)


class Models:
    """This holds a method's models. Only those that its registry row asks for are set."""

    classifier: Classifier
    other_targets: Sequence[Classifier] = ()
    holder: Classifier | None = None
    backbone: Backbone
    # The same backbone, for a method that needs one kind.
    ddpm: Ddpm
    latent: LatentBackbone
    unclip: LatentBackbone
    text_embeds: Tensor  # by label
    purifier: Purifier | None = None

    def __init__(self, **models: Any) -> None:
        vars(self).update(models)

    @property
    def guides(self) -> list[Classifier]:
        """List the classifiers that a method may take gradients from."""
        every = [vars(self).get("classifier"), *self.other_targets, self.holder]
        return [each for each in every if each is not None]

    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any:
            if name in ("ddpm", "latent", "unclip") and "backbone" in vars(self):
                return self.backbone
            key = "text_embeds: true" if name == "text_embeds" else "diffusion: NAME"
            hint = f" Add `{key}` to its row." if name in Models.__annotations__ else ""
            raise AttributeError(f"The method has no models.{name}.{hint}")

"""Describes an adapter: the keys that train one, and the card that is saved with its weights."""

import math
from pathlib import Path
from typing import Self

from pydantic import BaseModel

from riskgen.study.schema import Count, Few, Settings, Side

EMBEDDING_WIDTH = 64
ADAPTER_CARD, ADAPTER_WEIGHTS = "adapter.json", "adapter.safetensors"
ENCODER_WEIGHTS = "embedding.safetensors"


class Adaptation(Settings):
    """This trains an adapter, with which the frozen backbone takes an image embedding."""

    dataset: str
    encoder: str = "facebook/dinov2-small"
    size: Side | None = None
    steps: Count = 700
    batch_size: Few = 12
    images: Count = 50_000

    shorthand = "dataset"

    @property
    def matching_steps(self) -> int:
        """Count the steps of the second stage, which follow the `steps` of the first."""
        return math.ceil(2 * self.steps / 7)

    @property
    def examples(self) -> int:
        return (self.steps + self.matching_steps) * self.batch_size


class AdapterCard(BaseModel):
    """An adapter's card names the frozen networks that it goes with, and what it was trained on."""

    base: str
    revision: str | None = None
    encoder: str
    size: int
    grey: bool
    prompts: list[str]  # of the classes that have a mean embedding

    @classmethod
    def read(cls, folder: Path) -> Self:
        return cls.model_validate_json((folder / ADAPTER_CARD).read_bytes())

"""Opens the embedding space of a backbone that takes embeddings, without loading the backbone."""

from pathlib import Path

from torch import Tensor

from riskgen.models.adapter_encoder import AdapterEncoder, class_means
from riskgen.models.cards import BackboneCard
from riskgen.models.clip import ImageEncoder, text_embeddings
from riskgen.runtime.devices import Hardware


def image_encoder(card: BackboneCard, hardware: Hardware) -> ImageEncoder | AdapterEncoder:
    if card.kind == "adapted":
        return AdapterEncoder(card.folder, card.additions["encoder"], hardware)
    return ImageEncoder(card.encoder, hardware)


def class_embeddings(
    card: BackboneCard, clip: tuple[str, Path] | None, prompts: list[str], hardware: Hardware
) -> Tensor:
    """Return what the conformity score pulls each class toward: its text, or else its mean."""
    if card.kind == "adapted":
        return class_means(card.folder, prompts)
    return text_embeddings(card.encoder, clip, prompts, hardware)

"""Gives the image embeddings that an adapter takes, and the mean embedding of each class."""

from pathlib import Path

import torch
from safetensors.torch import load_file
from torch import Tensor

from riskgen.data.listing import folded
from riskgen.data.view import square
from riskgen.errors import UserError, some
from riskgen.models.cards import Network
from riskgen.models.classifier import framed
from riskgen.models.networks import probe_model
from riskgen.runtime.devices import Hardware
from riskgen.study.adapters import ENCODER_WEIGHTS, AdapterCard


class Features:
    """These are a frozen vision transformer's features, of the kind that a `probe:` model uses."""

    def __init__(self, folder: Path, hardware: Hardware) -> None:
        probe, declared = probe_model(Network(model=f"probe:{folder.name}", origin=folder))
        self._probe = hardware.frozen(probe)
        self._mean, self._std = (
            torch.tensor(values or [plain] * 3, device=hardware.device).view(1, 3, 1, 1)
            for values, plain in [(declared.mean, 0.0), (declared.std, 1.0)]
        )

    def __call__(self, images: Tensor) -> Tensor:
        return self._probe.embed((images - self._mean) / self._std)


class AdapterEncoder:
    """An embedding is an image's place along the principal axes of the features, whitened."""

    def __init__(self, folder: Path, encoder: Path, hardware: Hardware) -> None:
        self._features = Features(encoder, hardware)
        stored = load_file(folder / ENCODER_WEIGHTS)
        self._centre, self._axes = (stored[k].to(hardware.device) for k in ("centre", "axes"))
        self.view = square(AdapterCard.read(folder).size)

    def __call__(self, images: Tensor) -> Tensor:
        return (self._features(framed(images, self.view)) - self._centre) @ self._axes


def class_means(folder: Path, prompts: list[str]) -> Tensor:
    """Return the mean embedding of each named class, which stands in for the name's text."""
    known = AdapterCard.read(folder).prompts
    places = {folded(prompt): place for place, prompt in enumerate(known)}
    if unknown := [prompt for prompt in prompts if folded(prompt) not in places]:
        raise UserError(
            f"The adapter knows no class '{unknown[0]}', only {some(known)}. Train one on your "
            "images with `adapt`, or start from embeddings or real images with `conformity: 0`."
        )
    return load_file(folder / ENCODER_WEIGHTS)["means"][[places[folded(k)] for k in prompts]]

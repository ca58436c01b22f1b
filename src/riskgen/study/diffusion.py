"""The keys of a diffusion backbone in a study file."""

from collections.abc import Iterable

from pydantic import model_validator

from riskgen.study.adapters import Adaptation
from riskgen.study.schema import (
    Few,
    Settings,
)
from riskgen.study.tiny_autoencoders import usual_tiny_autoencoder
from riskgen.study.training import BackboneTraining

OPEN_CLIP_FILE = "open_clip_model.safetensors"


class TextTower(Settings):
    """This names an open_clip model whose visual tower is the backbone's image encoder."""

    model: str
    path: str
    revision: str | None = None


class IpAdapter(Settings):
    """This names two places in a hub repository or folder, by default Stable Diffusion 1.5's."""

    path: str = "h94/IP-Adapter"
    weights: str = "models/ip-adapter_sd15.safetensors"
    image_encoder: str = "models/image_encoder"
    revision: str | None = None

    shorthand = "weights"


class DiffusionSpec(Settings):
    path: str | None = None
    revision: str | None = None
    text_tower: TextTower | None = None
    ip_adapter: IpAdapter | None = None
    tiny_autoencoder: str | None = None
    # Of attention in an OpenAI checkpoint, which does not record it.
    head_width: Few = 64
    train: BackboneTraining | None = None
    adapt: Adaptation | None = None

    shorthand = "path"

    @model_validator(mode="after")
    def _has_one_origin(self) -> "DiffusionSpec":
        if (self.path is None) == (self.train is None):
            raise ValueError("give either `path` or `train`")
        if self.adapt and (self.train or self.ip_adapter):
            raise ValueError("`adapt` takes a pretrained `path`, with no `train` or `ip_adapter`")
        return self

    @property
    def trained_on(self) -> str | None:
        """Name the dataset on which the study trains this backbone or its adapter."""
        training = self.train or self.adapt
        return training.dataset if training else None

    def serving(self, methods: Iterable[Settings]) -> "DiffusionSpec":
        """Add the usual tiny autoencoder, if none is named and one of `methods` would use it."""
        if self.tiny_autoencoder or not self.path or not any(map(previews, methods)):
            return self
        return self.model_copy(update={"tiny_autoencoder": usual_tiny_autoencoder(self.path)})


def previews(method: Settings) -> bool:
    return bool(method.model_dump().get("preview"))

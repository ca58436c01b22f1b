"""The keys of a diffusion backbone in a study file."""

from pydantic import model_validator

from riskgen.study.schema import (
    Few,
    Settings,
)
from riskgen.study.training import BackboneTraining

OPEN_CLIP_FILE = "open_clip_model.safetensors"


class TextTower(Settings):
    """An open_clip model whose visual tower is the backbone's image encoder."""

    model: str
    path: str
    revision: str | None = None


class IpAdapter(Settings):
    """Two places within a hub repository or folder. The defaults suit Stable Diffusion 1.5."""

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

    shorthand = "path"

    @model_validator(mode="after")
    def _has_one_origin(self) -> "DiffusionSpec":
        if (self.path is None) == (self.train is None):
            raise ValueError("give either `path` or `train`")
        return self

"""What later jobs need to know about a classifier or backbone. Imports no torch."""

from pathlib import Path
from typing import Self

from pydantic import BaseModel

from riskgen.data.images import View
from riskgen.data.listing import folded
from riskgen.runtime.files import write_text
from riskgen.study.backbones import BACKBONES, Ability

# A pixel backbone runs at the size of the user's images, up to this.
MOST_PIXEL_SIDE = 224


class Card(BaseModel):
    @classmethod
    def read(cls, folder: Path) -> Self:
        return cls.model_validate_json((folder / "card.json").read_bytes())

    def write(self, folder: Path) -> None:
        write_text(folder / "card.json", self.model_dump_json(indent=1))


class Conventions(BaseModel):
    """How a network wants its images, and what its outputs mean."""

    view: View
    mean: list[float] = [0.0, 0.0, 0.0]
    std: list[float] = [1.0, 1.0, 1.0]
    probabilities: bool = False
    # For each label, the network's output (-1: it has none). Its other outputs follow.
    columns: list[int] | None = None
    cam_layer: str | None = None
    # Off for users' own code, where a call to `view` would fail on such memory.
    channels_last: bool = False

    @property
    def described(self) -> str:
        view = self.view
        framing = f"short side {view.short_side}, crop" if view.short_side else "squash to"
        size = f"{view.size[0]}x{view.size[1]}"
        return f"{framing} {size}, {view.interpolation}; mean {self.mean}, std {self.std}"


class Network(BaseModel):
    model: str
    origin: Path | None = None  # the hub's files, or shipped weights
    weights: Path | None = None
    variant: str | None = None  # torchvision's name for the weights
    channels: int = 3
    size: tuple[int, int] | None = None  # for transformers that are built for one size


class Naming(BaseModel):
    """How a judge uses an image-text model."""

    origin: Path
    texts: Path  # an embedding for each of the dataset's classes, then for each of `others`
    others: list[str]
    labels: list[int]  # those of the study
    weight: float  # of the names, beside the fitted layer, among the study's classes


class ClassifierCard(Card):
    name: str
    network: Network
    conventions: Conventions
    class_names: list[str]  # by column
    trained_here: bool
    # False for a judge that had no images to be fitted on: it gives no verdicts.
    fitted: bool = True
    naming: Naming | None = None
    has_last_layer: bool
    # What a `python:` model read while it was built, each with its signature then.
    watched: dict[Path, str] = {}
    sha256: str
    # Sentences for the user about how the model was read, where there was a choice.
    notes: list[str] = []
    # False for ONNX, and for TorchScript whose weights were frozen into constants.
    can_be_trained: bool = True

    def can_weigh(self, other: "ClassifierCard", classes: int) -> list[bool]:
        """For each answer of another classifier, whether this one could give it too.

        The first `classes` answers of both are the dataset's.
        """
        own = self.conventions.columns or range(classes)
        names = {
            *map(folded, self.class_names[classes:] + (self.naming.others if self.naming else []))
        }
        shared = [bool(self.naming) or own[label] >= 0 for label in range(classes)]
        return shared + [folded(name) in names for name in other.class_names[classes:]]

    @property
    def has_features(self) -> bool:
        return self.has_last_layer and (self.fitted or self.network.origin is not None)


class BackboneCard(Card):
    kind: str
    folder: Path
    sha256: str
    additions: dict[str, Path] = {}

    @property
    def offers(self) -> set[Ability]:
        offers = set(BACKBONES[self.kind].offers)
        return offers | {"embeddings"} if "adapter" in self.additions else offers

    def side_for(self, own_side: int) -> int:
        """The side at which samples are made from real images that have this side."""
        size = BACKBONES[self.kind].size
        return size(self.folder) if size else min(own_side, MOST_PIXEL_SIDE)

    @property
    def encoder(self) -> Path:
        """The folder of its image encoder, if it offers embeddings."""
        return self.additions.get("adapter_encoder", self.folder / "image_encoder")

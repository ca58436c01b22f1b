"""Cards hold what later jobs need to know of a classifier or backbone. They import no torch."""

from pathlib import Path
from typing import Any, Self

from pydantic import BaseModel

from riskgen.data.listing import folded
from riskgen.data.view import View
from riskgen.runtime.files import write_text
from riskgen.study.backbones import BACKBONES, Ability
from riskgen.study.classifiers import WITH_TRANSFORM_INPUT, HasForm
from riskgen.study.diffusion import previews
from riskgen.study.experiments import MethodRow

# A pixel backbone runs at the size of the user's images, up to this.
MOST_PIXEL_SIDE = 224
LEAST_STD_OF_255 = 10


class Card(BaseModel):
    @classmethod
    def read(cls, folder: Path) -> Self:
        return cls.model_validate_json((folder / "card.json").read_bytes())

    def write(self, folder: Path) -> None:
        write_text(folder / "card.json", self.model_dump_json(indent=1))


class Conventions(BaseModel):
    """Conventions say how a network wants its images, and what its outputs mean."""

    view: View
    mean: list[float] = [0.0, 0.0, 0.0]
    std: list[float] = [1.0, 1.0, 1.0]
    bgr: bool = False  # `mean` and `std` are in that order too
    output: str | None = None  # the key or position of the class scores, among several outputs
    probabilities: bool = False  # from a softmax, or from a sigmoid for each class
    # For each label, the network's output (-1: it has none). Its other outputs follow.
    columns: list[int] | None = None
    cam_layer: str | None = None
    # Off for users' own code, where a call to `view` would fail on such memory.
    channels_last: bool = False

    @property
    def described(self) -> str:
        view = self.view
        framing = f"short side {view.short_side}, crop" if view.short_side else "squash to"
        if view.squash_to:
            framing += f" {view.squash_to[0]}x{view.squash_to[1]}, crop"
        size, order = f"{view.size[0]}x{view.size[1]}", "BGR, " * self.bgr
        framing = "EXIF ignored; " * (view.exif == "ignore") + framing
        return f"{framing} {size}, {view.interpolation}; {order}mean {self.mean}, std {self.std}"

    @property
    def deciding(self) -> dict[str, Any]:
        """Return what decides the answers, for a hash. A rare setting counts only if used."""
        unused: Any = {name: True for name in ("bgr", "output") if not getattr(self, name)}
        framing = {name for name in ("squash_to", "pads") if not getattr(self.view, name)}
        framing |= {"exif"} if self.view.exif == "apply" else set()
        return self.model_dump(exclude=unused | {"cam_layer": True, "view": framing})


def on_unit_scale(mean: list[float], std: list[float]) -> tuple[list[float], list[float]]:
    """Divide a mean and std by 255 if they only make sense for pixels from 0 to 255."""
    if max(mean) <= 1 and min(std) < LEAST_STD_OF_255:
        return mean, std
    return [each / 255 for each in mean], [each / 255 for each in std]


class Network(BaseModel, HasForm):
    model: str
    origin: Path | None = None  # the hub's files, or shipped weights
    weights: Path | None = None
    variant: str | None = None  # torchvision's name for the weights
    channels: int = 3
    size: tuple[int, int] | None = None  # for transformers that are built for one size
    weights_key: str | None = None  # among several sets of weights in the file
    transform_input: bool = True
    new_head: bool = False  # a `python:` model's last layer takes the size that the weights have

    @property
    def has_transform_input(self) -> bool:
        return self.model in WITH_TRANSFORM_INPUT

    @property
    def is_users(self) -> bool:
        """Tell whether the weights are the user's, so that no library knows the preprocessing."""
        return self.traits.is_program or bool(self.weights and not self.variant)


class Naming(BaseModel):
    """A naming says how a judge uses an image-text model."""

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
    # By output, as the weights themselves name them. None in the cards of earlier releases.
    declared_names: list[str] | None = None
    trained_here: bool
    # False for a judge that had no images to be fitted on: it gives no verdicts.
    fitted: bool = True
    naming: Naming | None = None
    has_last_layer: bool
    # What a `python:` model imported, or read while it was built, each with its signature then.
    watched: dict[Path, str] = {}
    sha256: str
    # Sentences for the user about how the model was loaded, where there was a choice.
    notes: list[str] = []
    # Only for `init`: the keys that it settled, to be written into the study.
    choices: dict[str, Any] = {}
    # False for ONNX, frozen TorchScript, and an `export:` file in half precision.
    can_be_trained: bool = True
    only_judges: bool = False  # so it is never asked for a gradient
    # Where a probe and its namer keep their embeddings of real images.
    embeddings: Path | None = None

    def can_weigh(self, other: "ClassifierCard", classes: int) -> list[bool]:
        """Tell for each answer of another classifier whether this one could give it too.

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
    # Apart from `sha256`, so that a tiny autoencoder remakes only the images that use it.
    tiny_autoencoder_sha256: str | None = None

    @property
    def offers(self) -> set[Ability]:
        offers = set(BACKBONES[self.kind].offers)
        return offers | {"embeddings"} if "adapter" in self.additions else offers

    def sha256_for(self, row: MethodRow) -> str:
        """Return a hash of the parts that a row uses. A user's own method may use any."""
        tiny, uses_tiny = self.tiny_autoencoder_sha256, row.file or previews(row.settings)
        return f"{self.sha256} {tiny}" if tiny and uses_tiny else self.sha256

    def side_for(self, own_side: int) -> int:
        """Return the side at which samples are made from real images that have this side."""
        size = BACKBONES[self.kind].size
        return size(self.folder) if size else min(own_side, MOST_PIXEL_SIDE)

    @property
    def encoder(self) -> Path:
        """Return the folder of the image encoder, for a backbone that offers embeddings."""
        return self.additions.get("adapter_encoder", self.folder / "image_encoder")

"""The settings and recipes of the methods that generate images."""

import math
from typing import Annotated, Any, ClassVar, Literal

from pydantic import Field, model_validator

from riskgen.study.method_settings import OWN_FUNCTION, SHORT, Choosing, MethodSettings
from riskgen.study.schema import (
    Count,
    Few,
    Names,
    NonNegative,
    Positive,
    Repeats,
    Share,
    Side,
    Whole,
)

Steps = Annotated[Whole, Field(le=500)]
# RiskyDiff's step has unit norm, so its scale shrinks with the root of the latent's size.
MINIATURE_SCALE = math.sqrt(4 * 14 * 14 / (4 * 64 * 64))

# Raise it when a backbone's own steps change. It remakes only the rows that leave `steps` to them.
QUICK_REVISION = 1


class Sampling(MethodSettings):
    """These are the settings that all methods that sample from a backbone share."""

    diffusion: str | None = None
    steps: Steps | None = 20
    cfg: NonNegative | None = None
    size: Side | None = None

    @property
    def shared_with_control(self) -> dict[str, Any]:
        values = self.model_dump(include={*Unguided.model_fields} - {"recipe", "source"})
        return values | {"source": self.wanted_source}

    def in_miniature(self) -> dict[str, Any]:
        return super().in_miniature() | {"size": None, "cfg": None}


class Unguided(Sampling):
    recipe: str = "fast"
    source: str | None = None
    strength: Annotated[Share, Field(gt=0, lt=1)] | None = None
    least_strength: Annotated[Share, Field(lt=1)] = 0.0
    cfg_share: Share = 1.0
    validation_fraction: Annotated[Share, Field(gt=0)] = 1.0

    recipes: ClassVar[dict[str, dict[str, Any]]] = {
        "paper": {},
        "fast": {"steps": None, "cfg_share": 0.5},
        "teach": {"steps": None, "cfg_share": 0.0, "least_strength": 0.33},
    }

    @property
    def identity(self) -> dict[str, Any]:
        # Stored images have no `least_strength` in their key.
        return {k: v for k, v in super().identity.items() if v or k != "least_strength"}

    def for_teaching(self, given: dict[str, Any]) -> dict[str, Any]:
        return given | {"recipe": "teach"}

    @property
    def uses_target(self) -> bool:
        return False

    @property
    def wanted_source(self) -> str | None:
        return self.source or ("real" if self.strength else None)

    @property
    def choosing(self) -> Choosing:
        return Choosing(validation_fraction=self.validation_fraction, size=self.size)

    @model_validator(mode="after")
    def _strength_has_an_image(self) -> "Unguided":
        if self.strength and self.source in ("embedding", "prompt"):
            raise ValueError("`strength` says how far a real image is noised; set `source: real`")
        return self


class RiskyDiff(Unguided):
    scale: Literal["auto"] | NonNegative | None = None
    loss: Annotated[str, Field(pattern=OWN_FUNCTION)] | None = None
    conformity: NonNegative = 1e-4
    balanced: bool = False
    conformity_every: Repeats = 1
    direct: bool = False
    retakes: Annotated[int, Field(ge=0, le=64)] | None = 0
    hold: NonNegative = 0.0
    other_targets: Names = Field([])
    stop_below: Annotated[Share, Field(lt=1)] | None = 0.0
    finishing_steps: Annotated[int, Field(ge=0, le=500)] = 0
    preview: bool = False
    pilot_images: Few | None = None
    screening: bool = True
    predictor: Literal["mlp", "linear"] = "mlp"
    max_draws: Count = 2048

    has_scale = True
    lists = ("other_targets",)
    recipes: ClassVar[dict[str, dict[str, Any]]] = {
        "paper": {},
        "fast": Unguided.recipes["fast"]
        | {
            "conformity": 0.0,
            "balanced": True,
            "direct": True,
            "retakes": None,
            "hold": 1.0,
            "stop_below": None,
            "finishing_steps": 5,
            "preview": True,
        },
        "teach": Unguided.recipes["teach"]
        | {"conformity": 0.0, "direct": True, "retakes": 1, "stop_below": 0.5, "preview": True},
    }

    @property
    def uses_target(self) -> bool:
        return True

    def for_teaching(self, given: dict[str, Any]) -> dict[str, Any]:
        """Keep the row's sampler and screening, but not a push that is meant to find failures."""
        if self.recipe != "teach":
            kept = {*Unguided.model_fields, "screening", "predictor", "max_draws"}
            given = {key: value for key, value in given.items() if key in kept}
        return super().for_teaching(given)

    @property
    def needs_text(self) -> bool:
        return bool(self.conformity) and self.scale != 0

    @property
    def needs_holder(self) -> bool:
        return bool(self.hold) and self.scale != 0

    @property
    def needs_pilot(self) -> bool:
        return self.scale == "auto"

    @property
    def also_aims_at(self) -> list[str]:
        return self.other_targets

    @property
    def choosing(self) -> Choosing:
        screens = {"predictor": self.predictor, "max_draws": self.max_draws}
        return super().choosing.model_copy(update=screens if self.screening else {})

    def shortened(self, defended: bool) -> tuple[dict[str, Any], float]:
        if self.steps is None:  # a backbone's own few
            return {"scale": None}, 1.0
        changes = {"steps": SHORT, "finishing_steps": 0, "scale": None}
        return changes, (self.steps + self.finishing_steps) / SHORT

    def in_miniature(self) -> dict[str, Any]:
        scaled = {"scale": self.scale * MINIATURE_SCALE} if isinstance(self.scale, float) else {}
        return super().in_miniature() | scaled


class Floor(Unguided):
    """The floor adds bounded pixel noise to unguided images. A generator has to beat it."""

    psnr: Positive = 28.0
    iterations: Repeats = 15
    retakes: Annotated[int, Field(ge=0, le=64)] = 0

    @property
    def uses_target(self) -> bool:
        return True

    def shortened(self, defended: bool) -> tuple[dict[str, Any], float]:
        return {}, 1.0


class FromText(Sampling):
    @property
    def wanted_source(self) -> str | None:
        return "prompt"


class AdvDiff(FromText):
    steps: Steps = 200
    cfg: NonNegative | None = 3.0
    rounds: Repeats = 5
    scale: NonNegative = 1.0
    restart_scale: NonNegative = 0.5
    guided_share: Share = 0.2
    stop: Literal["image", "batch"] = "image"

    def shortened(self, defended: bool) -> tuple[dict[str, Any], float]:
        return {"steps": 5, "rounds": 1}, self.steps / 5 * self.rounds

    def in_miniature(self) -> dict[str, Any]:
        return super().in_miniature() | {"rounds": min(self.rounds, 2)}


class AdvDiffuser(FromText):
    steps: Steps = 20
    scale: NonNegative = 0.4
    iterations: Repeats = 25
    step_size: Positive = 0.01

"""Each method's settings and recipes, and the registry of methods."""

from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, Literal

from pydantic import (
    AfterValidator,
    BeforeValidator,
    ConfigDict,
    Field,
    PrivateAttr,
    model_validator,
)

from riskgen.errors import some
from riskgen.study.schema import (
    Count,
    NonNegative,
    Positive,
    Settings,
    Share,
    Side,
    number_if_one,
    written_as,
)

OWN_FUNCTION = r"^python:(.+):(\w+)$"


def _as_window(value: Any) -> Any:
    if isinstance(value, str):
        value = value.replace("\N{EN DASH}", "-").split("-")
    ends = value if isinstance(value, list | tuple) else [value]
    return (ends[0], ends[0]) if len(ends) == 1 else ends


def _within_the_pixel_range(value: float) -> float:
    if value >= 1:
        raise ValueError(f"write it as a share of the pixel range, like {value:g}/255")
    return value


Window = Annotated[
    tuple[Count, Count], BeforeValidator(_as_window), written_as("array", "string", "integer")
]
Budget = Annotated[NonNegative, AfterValidator(_within_the_pixel_range)]


class MethodSettings(Settings):
    @property
    def identity(self) -> dict[str, Any]:
        """What tells its images apart. A new setting with a neutral default leaves it alone."""
        return self.model_dump(exclude={"recipe"}, exclude_defaults=True)

    @property
    def departures(self) -> dict[str, tuple[Any, Any]]:
        """Each setting that differs from the publication's: ours, then the published one."""
        ours = self.identity
        ours.pop("diffusion", None)
        published = {key: field.default for key, field in type(self).model_fields.items()}
        return {key: (value, published.get(key)) for key, value in ours.items()}

    def purifications(self) -> int:
        """How often an attack through the purifier calls it for one image, at most."""
        return 0

    @property
    def uses_target(self) -> bool:
        """False when every target would get the same images."""
        return True

    @property
    def uses_gradcam(self) -> bool:
        return False


class Sampling(MethodSettings):
    """What all methods on a conditional backbone share."""

    diffusion: str | None = None
    steps: Annotated[Count, Field(le=500)] = 20
    cfg: NonNegative | None = None
    size: Side | None = None


class Unguided(Sampling):
    recipe: str = "fast"
    cfg_share: Share = 1.0
    validation_fraction: Annotated[Share, Field(gt=0)] = 1.0

    recipes: ClassVar[dict[str, dict[str, Any]]] = {
        "paper": {},
        "fast": {"steps": 8, "cfg_share": 0.5},
    }

    @property
    def uses_target(self) -> bool:
        return False

    @property
    def needs_text(self) -> bool:
        """Whether it uses the categories' embeddings, which may take a download."""
        return False


class RiskyDiff(Unguided):
    scale: Literal["auto"] | NonNegative | None = None
    loss: Annotated[str, Field(pattern=OWN_FUNCTION)] | None = None
    conformity: NonNegative = 1e-4
    balanced: bool = False
    conformity_every: Count = 1
    stop_below: Share = 0.0
    finishing_steps: Annotated[int, Field(ge=0)] = 0
    preview: bool = False
    pilot_images: Count | None = None
    screening: bool = True
    predictor: Literal["mlp", "linear"] = "mlp"
    max_draws: Count = 2048

    recipes: ClassVar[dict[str, dict[str, Any]]] = {
        "paper": {},
        "fast": Unguided.recipes["fast"]
        | {
            "scale": "auto",
            "conformity": 0.85,
            "balanced": True,
            "stop_below": 0.4,
            "finishing_steps": 3,
            "preview": True,
        },
    }

    @property
    def uses_target(self) -> bool:
        return True

    @property
    def needs_text(self) -> bool:
        return bool(self.conformity) and self.scale != 0


# The settings that only save time, each with the value that turns it off. The pilot vets them.
SHORTCUTS = {"steps": 20, "cfg_share": 1.0, "conformity_every": 1, "preview": False}


class AdvDiff(Sampling):
    steps: Annotated[Count, Field(le=500)] = 200
    cfg: NonNegative | None = 3.0
    rounds: Count = 5
    scale: NonNegative = 1.0
    restart_scale: NonNegative = 0.5
    guided_share: Share = 0.2
    stop: Literal["image", "batch"] = "image"


class AdvDiffuser(Sampling):
    scale: NonNegative = 0.4
    iterations: Count = 25
    step_size: Positive = 0.01


class Taigen(MethodSettings):
    diffusion: str | None = None
    recipe: str = "fast"
    t: Annotated[Count, Field(le=1000)] = 100
    window: Window = (80, 55)
    eps: Budget = 4 / 255
    iterations: Count = 50
    momentum: NonNegative = 1.8
    early_stopping: bool = False
    bound: Budget | None = None
    attention_channels: Literal["red", "green", "blue", "all", "none"] = "red"
    attention_blocks: Literal["mid", "all"] = "mid"
    threshold: Share = 0.9
    decoys: Count = 5
    psnr: Positive | None = None
    fallback_psnr: Positive | None = None
    through_denoiser: bool = False
    steps: Count | None = None
    finishing_steps: Annotated[int, Field(ge=0)] = 0

    _ours: ClassVar[dict[str, Any]] = {"through_denoiser": True, "momentum": 0.8}
    recipes: ClassVar[dict[str, dict[str, Any]]] = {
        "paper": {},
        "fast": _ours
        | {
            "window": (90, 50),
            "steps": 2,
            "eps": 7 / 255,
            "iterations": 3,
            "finishing_steps": 6,
            "psnr": 33.6,
            "fallback_psnr": 30.2,
        },
        "through-purifier": _ours
        | {
            "window": (100, 100),
            "steps": 10,
            "eps": 9 / 255,
            "iterations": 2,
            "finishing_steps": 2,
            "psnr": 27.0,
        },
    }

    @property
    def uses_gradcam(self) -> bool:
        return not self.through_denoiser

    @property
    def levels(self) -> list[int]:
        """The paper's chain passes every level from t down. Ours samples the window."""
        if not self.through_denoiser:
            return list(range(self.t, 0, -1))
        first, last = self.window
        count = self.steps or first - last + 1
        return [round(first + (last - first) * i / max(1, count - 1)) for i in range(count)]

    @model_validator(mode="after")
    def _window_is_on_the_way(self) -> "Taigen":
        if self.steps and not self.through_denoiser:
            raise ValueError("the paper's chain takes t steps; `steps` needs `through_denoiser`")
        if not self.t >= self.window[0] >= self.window[1]:
            raise ValueError(
                f"window {list(self.window)} must count down and lie within t = {self.t}; "
                "both are steps of the 1000-step training schedule"
            )
        return self


class SignSteps(MethodSettings):
    eps: Budget = 8 / 255
    steps: Count = 10
    step_size: Budget | None = None


class Pgd(SignSteps):
    random_start: bool = False


class MiFgsm(SignSteps):
    momentum: NonNegative = 1.0


class AdaMsi(MethodSettings):
    eps: Budget = 8 / 255
    steps: Count = 10
    step_size: Budget | None = None


class Bpda(SignSteps):
    steps: Count = 50
    copies: Count = 15
    votes: Count = 150

    def purifications(self) -> int:
        return self.steps * self.copies + self.votes


class DiffBpda(SignSteps):
    steps: Count = 20
    copies: Count = 20

    def purifications(self) -> int:
        return self.steps * self.copies


class Joint(DiffBpda):
    steps: Count = 40
    copies: Count = 15


class Spsa(MethodSettings):
    eps: Budget = 8 / 255
    steps: Count = 40
    probes: Count = 128
    radius: Positive = 0.01
    lr: Positive = 0.01

    def purifications(self) -> int:
        return 2 * self.steps * self.probes


class Square(MethodSettings):
    eps: Budget = 8 / 255
    queries: Count = 5000

    def purifications(self) -> int:
        return self.queries


class AutoAttack(Square):
    steps: Count = 100
    copies: Count = 20
    gradient: Literal["identity", "full"] = "identity"

    def purifications(self) -> int:
        return 2 * (self.steps + 2) * (self.copies + 1)


class Aca(Sampling):
    steps: Annotated[Count, Field(le=500)] = 50
    cfg: NonNegative | None = 7.5
    inversion_iterations: Count = 10
    iterations: Count = 10
    step_size: Positive = 0.04
    radius: NonNegative = 0.1
    fidelity: NonNegative = 0.1


class OwnMethod(MethodSettings):
    """A function in the user's file. Keys that are not these are that function's own."""

    model_config = ConfigDict(extra="allow")
    __pydantic_extra__: dict[str, Annotated[Any, BeforeValidator(number_if_one)]]
    diffusion: str | None = None
    _read: set[str] = PrivateAttr(default_factory=set)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            return super().__getattr__(name)  # type: ignore[misc]
        if name not in (own := self.model_extra or {}):
            raise AttributeError(f"The row has no '{name}'. Its own keys: {some(own) or 'none'}.")
        self._read.add(name)
        return own[name]

    @property
    def unread(self) -> list[str]:
        return [key for key in self.model_extra or {} if key not in self._read]


class OwnGenerator(OwnMethod, Unguided):
    """On a backbone, it starts from the embeddings and the settings that `unguided` has."""

    model_config = ConfigDict(extra="allow")
    text_embeds: bool = False

    @property
    def needs_text(self) -> bool:
        return self.text_embeds

    @property
    def uses_target(self) -> bool:
        return True


@dataclass(frozen=True)
class Method:
    function: str
    settings: type[MethodSettings]
    kind: Literal["generate", "attack"]
    backbone: Literal["unclip", "ddpm"] | None = None
    control: str | None = None
    sees_purifier: bool = False


METHODS = {
    "riskydiff": Method("riskydiff:riskydiff", RiskyDiff, "generate", "unclip", "unguided"),
    "unguided": Method("riskydiff:unguided", Unguided, "generate", "unclip"),
    "advdiff": Method("advdiff:advdiff", AdvDiff, "generate", "unclip", "unguided"),
    "advdiffuser": Method("advdiff:advdiffuser", AdvDiffuser, "generate", "unclip", "unguided"),
    "taigen": Method("taigen:taigen", Taigen, "attack", "ddpm", "reconstruction"),
    "reconstruction": Method("taigen:reconstruction", Taigen, "attack", "ddpm"),
    "pgd": Method("gradient_attacks:pgd", Pgd, "attack"),
    "mifgsm": Method("gradient_attacks:mifgsm", MiFgsm, "attack"),
    "adamsi": Method("gradient_attacks:adamsi", AdaMsi, "attack"),
    "autoattack": Method("autoattack:autoattack", AutoAttack, "attack", sees_purifier=True),
    "square": Method("autoattack:square", Square, "attack", sees_purifier=True),
    "spsa": Method("spsa:spsa", Spsa, "attack", sees_purifier=True),
    "bpda-eot": Method("bpda:bpda_eot", Bpda, "attack", sees_purifier=True),
    "diff-bpda": Method("bpda:diff_bpda", DiffBpda, "attack", sees_purifier=True),
    "joint": Method("bpda:joint", Joint, "attack", sees_purifier=True),
    "aca": Method("aca:aca", Aca, "attack", "unclip"),
}


def own_method(name: str, generates: bool, has_backbone: bool) -> Method:
    """For `python:FILE:FUNCTION`, which planning must not import."""
    if not generates:
        return Method(name, OwnMethod, "attack", "ddpm" if has_backbone else None)
    if has_backbone:
        return Method(name, OwnGenerator, "generate", "unclip", "unguided")
    return Method(name, OwnMethod, "generate")

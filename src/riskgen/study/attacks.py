"""The settings and recipes of the methods that alter test images."""

from typing import Annotated, Any, ClassVar, Literal

from pydantic import BeforeValidator, Field, model_validator

from riskgen.study.generators import Sampling, Steps
from riskgen.study.method_settings import SHORT, Budget, MethodSettings
from riskgen.study.schema import Names, NonNegative, Positive, Repeats, Share, Whole, written_as


def _as_window(value: Any) -> Any:
    if isinstance(value, str):
        value = value.replace("\N{EN DASH}", "-").split("-")
    ends = value if isinstance(value, list | tuple) else [value]
    return (ends[0], ends[0]) if len(ends) == 1 else ends


Window = Annotated[
    tuple[Repeats, Repeats], BeforeValidator(_as_window), written_as("array", "string", "integer")
]


# Images count as photographs from this short side: twice that of the demo's.
PHOTO_SIDE = 56


class Aimed(MethodSettings):
    """These are the settings of an attack that can follow the gradients of several classifiers."""

    other_targets: Names = Field([])

    lists = ("other_targets",)

    @property
    def also_aims_at(self) -> list[str]:
        return self.other_targets


class Warp(Aimed):
    psnr: Positive = 33.6
    bound: Budget | None = None
    steps: Repeats = 50
    momentum: NonNegative = 0.8


class Taigen(Aimed):
    diffusion: str | None = None
    recipe: str = "fast"
    t: Annotated[Whole, Field(le=1000)] = 100
    window: Window = (80, 55)
    eps: Budget = 4 / 255
    iterations: Repeats = 50
    momentum: NonNegative = 1.8
    early_stopping: bool = False
    bound: Budget | None = None
    attention_channels: Literal["red", "green", "blue", "all", "none"] = "red"
    attention_blocks: Literal["mid", "all"] = "mid"
    threshold: Share = 0.9
    decoys: Repeats = 5
    psnr: Positive | None = None
    fallback_psnr: Positive | None = None
    through_denoiser: bool = False
    steps: Repeats | None = None
    finishing_steps: Annotated[int, Field(ge=0, le=500)] = 0
    warp_steps: Annotated[int, Field(ge=0, le=100_000)] = 0
    tiles: bool = False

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
            "warp_steps": 50,
        },
        "through-purifier": _ours
        | {
            "window": (100, 100),
            "steps": 10,
            "eps": 9 / 255,
            "iterations": 2,
            "finishing_steps": 2,
            "psnr": 27.0,
            "tiles": True,
        },
    }

    @property
    def changes(self) -> dict[str, Any]:
        """Return the values that are not the defaults.

        These name the images' folder, which the usual settings for photographs leave alone.
        """
        changes = super().changes
        own = {"warp_steps": self.warp_steps, "tiles": self.tiles}
        # Of our recipes, only `fast` has a fallback.
        usual = type(self)(recipe="fast" if self.fallback_psnr else "through-purifier")
        if not self.through_denoiser or own == usual.model_dump(include={*own}):
            return {key: value for key, value in changes.items() if key not in own}
        return changes | own

    @property
    def uses_gradcam(self) -> bool:
        return not self.through_denoiser

    @property
    def levels(self) -> list[int]:
        """List the noise levels to visit.

        The paper's chain passes every level from t down. Ours samples the window.
        """
        if not self.through_denoiser:
            return list(range(self.t, 0, -1))
        first, last = self.window
        count = self.steps or first - last + 1
        return [round(first + (last - first) * i / max(1, count - 1)) for i in range(count)]

    @property
    def shared_with_control(self) -> dict[str, Any]:
        chain = {"diffusion", "t", "early_stopping", "bound", "psnr"}
        return self.model_dump(
            include={"through_denoiser", *(() if self.through_denoiser else chain)}
        )

    def revision(self, size: tuple[int, int]) -> int:
        return int(self.through_denoiser and min(size) >= PHOTO_SIDE)

    def shortened(self, defended: bool) -> tuple[dict[str, Any], float]:
        if self.through_denoiser:
            levels = len(self.levels)
            return {"steps": 1, "warp_steps": self.warp_steps // levels}, levels
        first, last = self.window
        t = min(self.t, 4)
        attacked = max(1, round((first - last + 1) * t / self.t))
        return {"t": t, "window": [t, t - attacked + 1]}, self.t / t

    def in_miniature(self) -> dict[str, Any]:
        halved = {"t": self.t // 2, "window": [max(1, level // 2) for level in self.window]}
        return super().in_miniature() | ({} if self.through_denoiser else halved)

    @model_validator(mode="after")
    def _window_is_on_the_way(self) -> "Taigen":
        if self.steps and not self.through_denoiser:
            raise ValueError("the paper's chain takes t steps; `steps` needs `through_denoiser`")
        if (self.warp_steps or self.tiles) and self.recipe == "paper" and not self.through_denoiser:
            raise ValueError("`warp_steps` and `tiles` need `through_denoiser`")
        if not self.t >= self.window[0] >= self.window[1]:
            raise ValueError(
                f"window {list(self.window)} must count down and lie within t = {self.t}; "
                "both are steps of the 1000-step training schedule"
            )
        return self


class SignSteps(MethodSettings):
    eps: Budget = 8 / 255
    steps: Repeats = 10
    step_size: Budget | None = None


class Pgd(SignSteps, Aimed):
    random_start: bool = False


class MiFgsm(SignSteps, Aimed):
    momentum: NonNegative = 1.0


class Bsr(MiFgsm):
    copies: Repeats = 20
    blocks: Annotated[Whole, Field(le=16)] = 3
    degrees: Annotated[NonNegative, Field(le=180)] = 24.0

    def shortened(self, defended: bool) -> tuple[dict[str, Any], float]:
        changes = {"steps": 1, "copies": min(self.copies, SHORT)}
        return changes, self.steps * self.copies / changes["copies"]


class AdaMsi(Aimed):
    eps: Budget = 8 / 255
    steps: Repeats = 10
    step_size: Budget | None = None


class Bpda(SignSteps):
    steps: Repeats = 50
    copies: Repeats = 15
    votes: Repeats = 150

    def purifications(self) -> int:
        return self.steps * self.copies + self.votes


class DiffBpda(SignSteps):
    steps: Repeats = 20
    copies: Repeats = 20

    def purifications(self) -> int:
        return self.steps * self.copies


class Joint(DiffBpda):
    steps: Repeats = 40
    copies: Repeats = 15


class Spsa(MethodSettings):
    eps: Budget = 8 / 255
    steps: Repeats = 40
    probes: Repeats = 128
    radius: Positive = 0.01
    lr: Positive = 0.01

    def purifications(self) -> int:
        return 2 * self.steps * self.probes


class Square(MethodSettings):
    eps: Budget = 8 / 255
    queries: Repeats = 5000

    def purifications(self) -> int:
        return self.queries


class AutoAttack(Square):
    steps: Repeats = 100
    copies: Repeats = 20
    gradient: Literal["identity", "full"] = "identity"

    def purifications(self) -> int:
        return 2 * (self.steps + 2) * (self.copies + 1)


class Aca(Sampling):
    steps: Steps = 50
    cfg: NonNegative | None = 7.5
    inversion_iterations: Repeats = 10
    iterations: Repeats = 10
    step_size: Positive = 0.04
    radius: NonNegative = 0.1
    fidelity: NonNegative = 0.1

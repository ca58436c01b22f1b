"""The registry of methods. A row holds all that the rest of the package knows of a method."""

from dataclasses import dataclass
from functools import partial
from typing import Annotated, Any

from pydantic import BeforeValidator, ConfigDict, PrivateAttr

from riskgen.errors import some
from riskgen.study import attacks, generators
from riskgen.study.backbones import Ability
from riskgen.study.conditions import Conditions
from riskgen.study.method_settings import MethodSettings
from riskgen.study.schema import number_if_one
from riskgen.study.sources import SOURCES


class OwnMethod(MethodSettings):
    """These are the settings of a function in the user's file.

    Other keys are that function's own.
    """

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


class OwnGenerator(OwnMethod, generators.Unguided):
    """These are the settings of a user's generator.

    On a backbone, it starts from the embeddings and the settings that `unguided` has.
    """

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
    function: str  # module:function in riskgen.methods
    settings: type[MethodSettings]  # which also know its shortened and miniature forms
    sources: tuple[str, ...] = ("test",)  # by preference
    backbone: bool = False
    needs: Ability | None = None  # of that backbone, whatever the source
    control: str | None = None
    gradients: bool = True  # whether the target must give them
    sees_purifier: bool = False
    cost: float = 1.0  # of an image, against one of RiskyDiff's or TAIGen's published recipe
    version: int = 1  # raise it when the same settings give other images

    @property
    def kind(self) -> str:
        return "generate" if SOURCES[self.sources[0]].trainable else "attack"


ANY_START = ("embedding", "prompt", "real")
_from_anything = partial(Method, sources=ANY_START, backbone=True, control="unguided")
_from_text = partial(_from_anything, sources=("prompt",), needs="prompts", cost=10.0)
_on_a_ddpm = partial(Method, backbone=True, needs="pixels")
_through_purifier = partial(Method, sees_purifier=True)

METHODS = {
    "riskydiff": _from_anything("riskydiff:riskydiff", generators.RiskyDiff),
    "unguided": _from_anything(
        "riskydiff:unguided", generators.Unguided, control=None, gradients=False
    ),
    "floor": _from_anything("floor:floor", generators.Floor),
    "advdiff": _from_text("advdiff:advdiff", generators.AdvDiff),
    "advdiffuser": _from_text("advdiff:advdiffuser", generators.AdvDiffuser),
    "taigen": _on_a_ddpm("taigen:taigen", attacks.Taigen, control="reconstruction"),
    "reconstruction": _on_a_ddpm("taigen:reconstruction", attacks.Taigen, gradients=False),
    "warp": Method("warp:warp", attacks.Warp),
    "conditions": Method("conditions:conditions", Conditions, gradients=False, cost=0.05),
    "pgd": Method("gradient_attacks:pgd", attacks.Pgd),
    "mifgsm": Method("gradient_attacks:mifgsm", attacks.MiFgsm),
    "bsr": Method("bsr:bsr", attacks.Bsr),
    "adamsi": Method("gradient_attacks:adamsi", attacks.AdaMsi),
    "autoattack": _through_purifier("autoattack:autoattack", attacks.AutoAttack),
    "square": _through_purifier("autoattack:square", attacks.Square, gradients=False),
    "spsa": _through_purifier("spsa:spsa", attacks.Spsa, gradients=False),
    "bpda-eot": _through_purifier("bpda:bpda_eot", attacks.Bpda),
    "diff-bpda": _through_purifier("bpda:diff_bpda", attacks.DiffBpda),
    "joint": _through_purifier("bpda:joint", attacks.Joint),
    "aca": Method("aca:aca", attacks.Aca, backbone=True, needs="text", cost=10.0),
}


def own_method(name: str, generates: bool, has_backbone: bool) -> Method:
    """Return the registry row for `python:FILE:FUNCTION`, which planning must not import."""
    if not generates:
        return (_on_a_ddpm if has_backbone else Method)(name, OwnMethod)
    if has_backbone:
        return _from_anything(name, OwnGenerator)
    return Method(name, OwnMethod, ("prompt",))

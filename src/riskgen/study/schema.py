"""The base class and value types of all settings."""

import re
from fractions import Fraction
from typing import Annotated, Any, ClassVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from riskgen.errors import suggest

MAX_SIDE = 4096


def _as_number(value: Any) -> Any:
    # YAML hands over `8/255` and `1e-4` as text.
    if isinstance(value, bool):
        raise ValueError(f"expected a number, not {value}")
    if not isinstance(value, str):
        return value
    try:
        top, _, bottom = value.partition("/")
        return float(top) / float(Fraction(bottom or 1))
    except (ValueError, ZeroDivisionError):
        raise ValueError(f"'{value}' is not a number; write it like 0.03, 1e-4 or 8/255") from None


def number_if_one(value: Any) -> Any:
    """For a setting whose type we do not know."""
    spelled = isinstance(value, str) and re.fullmatch(r"[+-]?[\d.]+(e[+-]?\d+|/\d+)", value)
    return _as_number(value) if spelled else value


def _as_list(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else [value]


def _as_pair(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else (value, value)


Number = Annotated[float, BeforeValidator(_as_number), Field(allow_inf_nan=False)]
NonNegative = Annotated[Number, Field(ge=0)]
Positive = Annotated[Number, Field(gt=0)]
Share = Annotated[Number, Field(ge=0, le=1)]
Count = Annotated[int, BeforeValidator(_as_number), Field(gt=0)]
Names = Annotated[list[str], BeforeValidator(_as_list)]
Side = Annotated[Count, Field(le=MAX_SIDE)]
Size = Annotated[tuple[Side, Side], BeforeValidator(_as_pair)]
OneOrMore = BeforeValidator(_as_list)


class Settings(BaseModel):
    """Refuses unknown keys by name, and fills in the named recipe's values."""

    model_config = ConfigDict(frozen=True, coerce_numbers_to_str=True, extra="forbid")

    recipes: ClassVar[dict[str, dict[str, Any]]] = {}
    # The key that a bare value stands for, as in `judge: none`.
    shorthand: ClassVar[str | None] = None

    @model_validator(mode="before")
    @classmethod
    def _expand(cls, given: Any) -> Any:
        if given is None:
            given = {}
        if cls.shorthand and isinstance(given, str):
            given = {cls.shorthand: given}
        if not isinstance(given, dict):
            return given
        if cls.model_config["extra"] == "forbid":
            for key in given:
                if key not in cls.model_fields:
                    raise ValueError(f"unknown key '{key}'. {suggest(str(key), cls.model_fields)}")
        if not cls.recipes:
            return given
        recipe = str(given.get("recipe") or cls.model_fields["recipe"].default)
        if recipe not in cls.recipes:
            raise ValueError(f"unknown recipe '{recipe}'. {suggest(recipe, cls.recipes)}")
        return cls.recipes[recipe] | given | {"recipe": recipe}

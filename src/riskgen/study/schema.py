"""The base class and value types of all settings."""

import os
import re
from functools import partial
from pathlib import Path
from typing import Annotated, Any, ClassVar, TypeVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, WithJsonSchema, model_validator

from riskgen.errors import suggest

MAX_SIDE = 4096
Value = TypeVar("Value")


def local(path: str) -> Path:
    """Expand a path as a shell does: `~nobody` stays as it is."""
    return Path(os.path.expanduser(path))  # noqa: PTH111 (pathlib's raises)


def _as_number(value: Any) -> Any:
    # YAML hands over `8/255` and `1e-4` as text.
    if isinstance(value, bool):
        raise ValueError(f"expected a number, not {value}")
    if not isinstance(value, str):
        return value
    try:
        top, _, bottom = value.partition("/")
        return float(top) / float(bottom or 1)
    except (ValueError, ArithmeticError):
        raise ValueError(f"'{value}' is not a number; write it like 0.03, 1e-4 or 8/255") from None


def number_if_one(value: Any) -> Any:
    """Read a text as a number if it spells one, for a setting whose type we do not know."""
    spelled = isinstance(value, str) and re.fullmatch(r"[+-]?[\d.]+(e[+-]?\d+|/\d+)", value)
    return _as_number(value) if spelled else value


def _as_list(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else [value]


def _as_pair(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else (value, value)


def written_as(*types: str, **more: Any) -> WithJsonSchema:
    """Tell the schema what a file may hold for a value, where that is more than its own type."""
    return WithJsonSchema({"type": list(types), **more})


_NUMERAL = r"^\s*[+-]?[\d.]+([eE][+-]?\d+)?\s*(/\s*[\d.]+)?\s*$"
_Number = Annotated[float, BeforeValidator(_as_number), Field(allow_inf_nan=False)]
_numeral = partial(written_as, "number", "string", pattern=_NUMERAL)
Number = Annotated[_Number, _numeral()]
NonNegative = Annotated[_Number, Field(ge=0), _numeral(minimum=0)]
Positive = Annotated[_Number, Field(gt=0), _numeral(exclusiveMinimum=0)]
Share = Annotated[_Number, Field(ge=0, le=1), _numeral(minimum=0, maximum=1)]
_whole = partial(_numeral, minimum=1, multipleOf=1)
Whole = Annotated[int, BeforeValidator(_as_number), Field(gt=0), _whole()]  # give it a limit
# Of images and training steps; of steps within a method; and of what memory is spent on at once.
Count = Annotated[Whole, Field(le=20_000_000), _whole(maximum=20_000_000)]
Repeats = Annotated[Whole, Field(le=100_000), _whole(maximum=100_000)]
Few = Annotated[Whole, Field(le=4096), _whole(maximum=4096)]
Names = Annotated[list[str], BeforeValidator(_as_list), written_as("array", "string", "number")]
Side = Annotated[Whole, Field(le=MAX_SIDE)]
Size = Annotated[tuple[Side, Side], BeforeValidator(_as_pair), written_as("integer", "array")]
Channels = Annotated[list[Value], BeforeValidator(_as_list), written_as("number", "array")]


class Settings(BaseModel):
    """Settings refuse unknown keys by name, and fill in the named recipe's values."""

    model_config = ConfigDict(frozen=True, coerce_numbers_to_str=True, extra="forbid")

    recipes: ClassVar[dict[str, dict[str, Any]]] = {}
    # The key that a bare value stands for, as in `judge: none`.
    shorthand: ClassVar[str | None] = None

    @classmethod
    def __get_pydantic_json_schema__(cls, core_schema: Any, handler: Any) -> dict[str, Any]:
        reference = handler(core_schema)
        schema = handler.resolve_ref_schema(reference)
        if "anyOf" not in schema:
            if cls.recipes:
                schema["properties"]["recipe"]["enum"] = list(cls.recipes)
            forms = [dict(schema), {"type": ["null", "string"] if cls.shorthand else "null"}]
            schema.clear()
            schema["anyOf"] = forms
        return reference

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

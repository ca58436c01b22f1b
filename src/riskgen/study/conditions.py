"""The settings of `conditions`, the method that changes light, focus, framing and the like."""

import re
from pathlib import Path
from typing import Annotated, Any, ClassVar

from pydantic import Field, field_validator, model_validator

from riskgen.errors import suggest
from riskgen.study.method_settings import OWN_FUNCTION, MethodSettings
from riskgen.study.schema import Names, Whole, local

CONDITIONS = (
    *("light", "colour_cast", "contrast", "defocus", "motion", "noise", "jpeg"),
    *("low_resolution", "tilt", "framing", "occlusion", "dirt"),
)
SEVERITIES = 5


def own_condition(name: str) -> tuple[Path, str] | None:
    """Return the file and function of a condition that the user wrote, or None for one of ours."""
    found = re.match(OWN_FUNCTION, name)
    return (local(found[1]), found[2]) if found else None


def shown_name(name: str) -> str:
    return name.rpartition(":")[2].replace("_", " ")


class Conditions(MethodSettings):
    conditions: Annotated[Names, Field(min_length=1)] = list(CONDITIONS)  # noqa: RUF012
    add: Names = []  # noqa: RUF012
    severity: Annotated[Whole, Field(le=SEVERITIES)] = SEVERITIES

    lists: ClassVar[tuple[str, ...]] = ("conditions", "add")

    @field_validator("conditions", "add")
    @classmethod
    def _are_known(cls, names: list[str]) -> list[str]:
        spelled = [
            name
            if own_condition(name)
            else re.sub(r"[ -]", "_", name.lower().replace("color", "colour"))
            for name in names
        ]
        for name in spelled:
            if name not in CONDITIONS and not own_condition(name):
                raise ValueError(
                    f"unknown condition '{name}'. {suggest(name, CONDITIONS)} "
                    "Write one of your own as python:FILE:FUNCTION."
                )
        return spelled

    @model_validator(mode="after")
    def _have_distinct_names(self) -> "Conditions":
        shown = [*map(shown_name, self.names)]
        if twice := [name for name in shown if shown.count(name) > 1]:
            raise ValueError(f"two conditions are called '{twice[0]}'. Rename your function.")
        return self

    @property
    def names(self) -> list[str]:
        return list(dict.fromkeys([*self.conditions, *self.add]))

    @property
    def own_files(self) -> list[Path]:
        return [own[0] for own in map(own_condition, self.names) if own]

    @property
    def departures(self) -> dict[str, tuple[Any, Any]]:
        """Return no departures, since this method follows no publication."""
        return {}

    @property
    def steps_an_image(self) -> float:
        return 1 + self.severity * len(self.names)

    def shortened(self, defended: bool) -> tuple[dict[str, Any], float]:
        """Try only the lowest severity, but every condition, as the user's own may fail."""
        return {"severity": 1}, self.steps_an_image / (1 + len(self.names))

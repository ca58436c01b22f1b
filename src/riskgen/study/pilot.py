"""The record of a pilot: what it tried and what it chose."""

from pathlib import Path
from typing import Any

from pydantic import BaseModel

from riskgen.study.experiments import MethodRow

IMAGES_IF_SMALL, IMAGES_IF_LARGE, MOST_TRIALS = 64, 24, 5


def most_pilot_images(row: MethodRow) -> int:
    """Return the most images that a pilot makes over all trials, whatever the backbone."""
    return MOST_TRIALS * (row.settings.model_dump()["pilot_images"] or IMAGES_IF_SMALL)


class Trial(BaseModel):
    scale: float
    error: float
    agreement: float | None
    found: float  # lasting failures, or with no judge, errors that last


class Pilot(BaseModel):
    chosen: dict[str, Any]
    trials: list[Trial]
    images: int  # in each trial
    seconds: float

    @classmethod
    def read(cls, file: Path) -> "Pilot":
        return cls.model_validate_json(file.read_bytes())

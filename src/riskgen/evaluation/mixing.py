"""TAIGen's mixing step: where the latents' radius first shifts by about 4."""

import math
from typing import NamedTuple

import numpy as np

# The paper's threshold is for 3 x 256 x 256 values, and a radius grows with their root.
THRESHOLD, THRESHOLD_VALUES = 4.0, 3 * 256 * 256


class MixingStep(NamedTuple):
    shifts: np.ndarray
    threshold: float
    crossing: int | None
    peak: int


def mixing_step(levels: np.ndarray, radii: np.ndarray, values: int) -> MixingStep:
    """Find the level at which the radius first shifts enough.

    `levels` counts down from pure noise.
    """
    shifts, threshold = np.abs(np.diff(radii)), THRESHOLD * math.sqrt(values / THRESHOLD_VALUES)
    reached = levels[:-1][shifts >= threshold]
    crossing = int(reached[0]) if len(reached) else None
    return MixingStep(shifts, threshold, crossing, int(levels[shifts.argmax()]))

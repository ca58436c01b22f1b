"""How many bits a dataset's 16-bit files really use. One scale holds for all of its images."""

import numpy as np
import pandas as pd

from riskgen.data.images import FULL_WHITE
from riskgen.errors import some

WHITES = np.array([2**bits - 1 for bits in (8, 10, 12, 14, 16)])
# The few brightest images do not set the scale if that left the others this many times too dark.
MOST_IMAGES, TOO_DARK = 0.95, 16


def white_of(peaks: "pd.Series[int]", bits: int | None) -> int:
    """Return the value that stands for white, given the highest value of each 16-bit image."""
    if bits:
        return 2**bits - 1
    if peaks.empty:
        return FULL_WHITE
    highest = np.quantile(peaks, [MOST_IMAGES, 1], method="lower")
    of_most, of_all = WHITES[np.searchsorted(WHITES, highest)]
    return int(of_most if of_all >= TOO_DARK * of_most else of_all)


def about_depth(deep: pd.DataFrame, white: int, kind: str) -> list[str]:
    """Return a note on the scale of 16-bit images. `deep` has the id and the peak of each."""
    if deep.empty or white == FULL_WHITE:
        return []
    note = (
        f"{len(deep)} {kind} are 16-bit files, read as {white.bit_length()}-bit data: {white} is "
        "white. If your model was trained on another scale, set `bits`."
    )
    if len(clipped := deep["id"][deep["peak"] > white]):
        note += f" Higher values are cut off in {some(clipped)}."
    return [note]

"""Reads the pictures of a table's rows as they are needed."""

import math
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache, partial
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image

from riskgen.data.images import FULL_WHITE, decode
from riskgen.data.view import View
from riskgen.errors import UserError

NOT_DECODED = -1
CACHE_BYTES = 256 * 2**20
# Below this many pixels, handing an image to a thread costs more than decoding it.
THREADED_PIXELS = 96 * 96


def read_bytes(file: str, offset: int = 0, length: int = -1) -> bytes:
    try:
        with Path(file).open("rb") as stream:
            stream.seek(offset)
            return stream.read(length)
    except OSError as error:
        raise UserError(f"{file} cannot be read: {error.strerror}.") from None


def _keeps(view: Callable[[Image.Image], np.ndarray], height: int, width: int) -> bool:
    return view.keeps(height, width) if isinstance(view, View) else view is np.asarray


class Images:
    """The pictures of some table rows as uint8 arrays (N, H, W, 3)."""

    def __init__(
        self,
        rows: pd.DataFrame,
        view: Callable[[Image.Image], np.ndarray] = np.asarray,
        cache: bool = False,
        at_least: int | None = None,  # for previews: see `decode`
    ) -> None:
        usual = {"offset": 0, "length": -1, "white": FULL_WHITE}
        usual |= {"decoded_at": NOT_DECODED, "height": 0, "width": 0}
        places = rows.reindex(columns=["file", *usual]).fillna(usual)
        places = places.astype(dict.fromkeys(usual, int))
        self._places = list(zip(*(places[column].tolist() for column in places), strict=True))
        self._view = view
        self._keeps = lru_cache(partial(_keeps, view))
        self._mapped = lru_cache(partial(np.memmap, dtype=np.uint8, mode="r"))
        self._at_least = at_least
        self._cache: dict[int, np.ndarray] = {}
        self._room = CACHE_BYTES if cache else 0
        self._threaded = False

    def __len__(self) -> int:
        return len(self._places)

    def __getitem__(self, positions: Sequence[int]) -> np.ndarray:
        if not self._threaded:
            return np.stack([self._read(position) for position in positions])
        with ThreadPoolExecutor(4) as pool:
            return np.stack(list(pool.map(self._read, positions)))

    def batches(self, size: int) -> Iterator[np.ndarray]:
        for start in range(0, len(self), size):
            yield self[range(start, min(start + size, len(self)))]

    def _read(self, position: int) -> np.ndarray:
        if position in self._cache:
            return self._cache[position]
        file, offset, length, white, decoded_at, height, width = self._places[position]
        if decoded_at == NOT_DECODED:
            image = decode(read_bytes(file, offset, length), file, white, self._at_least)
        else:
            values = np.ndarray((height, width, 3), np.uint8, self._mapped(file), decoded_at)
            if self._keeps(height, width):
                return values
            image = Image.fromarray(values)
        self._threaded = math.prod(image.size) > THREADED_PIXELS
        pixels = self._view(image)
        if pixels.nbytes <= self._room:
            self._room -= pixels.nbytes
            self._cache[position] = pixels.copy()
        return pixels

"""Reads the pictures of a table's rows as they are needed."""

import io
import math
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import lru_cache, partial
from pathlib import Path
from typing import BinaryIO

import numpy as np
import pandas as pd
from PIL import Image

from riskgen.data.images import FULL_WHITE, decode, is_turned_by_exif
from riskgen.data.view import Exif, View
from riskgen.errors import UserError

NOT_DECODED = -1
CACHE_BYTES = 256 * 2**20
# Below this many pixels, handing an image to a thread costs more than decoding it.
THREADED_PIXELS = 96 * 96


def read_bytes(file: str, offset: int = 0, length: int = -1) -> bytes:
    with _opened(file) as stream:
        stream.seek(offset)
        return stream.read(length)


@contextmanager
def _opened(file: str) -> Iterator[BinaryIO]:
    try:
        with Path(file).open("rb") as stream:
            yield stream
    except OSError as error:
        raise UserError(f"{file} cannot be read: {error.strerror}.") from None


def _keeps(view: Callable[[Image.Image], np.ndarray], height: int, width: int) -> bool:
    return view.keeps(height, width) if isinstance(view, View) else view is np.asarray


class Images:
    """This reader gives the pictures of some table rows as uint8 arrays (N, H, W, 3)."""

    def __init__(
        self,
        rows: pd.DataFrame,
        view: Callable[[Image.Image], np.ndarray] = np.asarray,
        cache: bool = False,
        at_least: int | None = None,  # for previews: see `decode`
        exif: Exif = "apply",  # for a `view` that is no View, and so has no rule of its own
    ) -> None:
        usual = {"offset": 0, "length": -1, "white": FULL_WHITE}
        usual |= {"decoded_at": NOT_DECODED, "height": 0, "width": 0}
        places = rows.reindex(columns=["file", *usual]).fillna(usual)
        places = places.astype(dict.fromkeys(usual, int))
        self._places = list(zip(*(places[column].tolist() for column in places), strict=True))
        self._view = view
        self._exif = view.exif if isinstance(view, View) else exif
        self._keeps = lru_cache(partial(_keeps, view))
        self._mapped = lru_cache(lambda file: np.memmap(file, np.uint8, "r"))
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

    def turned_by_exif(self, position: int) -> bool:
        """Tell whether this picture has an EXIF tag that turns or mirrors it."""
        file, offset, length, *_ = self._places[position]
        if length >= 0:
            return is_turned_by_exif(io.BytesIO(read_bytes(file, offset, length)))
        with _opened(file) as stream:
            return is_turned_by_exif(stream)

    def _read(self, position: int) -> np.ndarray:
        if position in self._cache:
            return self._cache[position]
        file, offset, length, white, decoded_at, height, width = self._places[position]
        # The index keeps only upright pixels.
        if decoded_at == NOT_DECODED or self._exif == "ignore":
            content = read_bytes(file, offset, length)
            image = decode(content, file, white, self._at_least, self._exif)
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

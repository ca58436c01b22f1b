"""Decodes the listed images, for the hash, the size and the thumbnail of each."""

import hashlib
import itertools
import os
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np
import pandas as pd
from PIL import Image

from riskgen.data import thumbnails
from riskgen.data.depth import about_depth, white_of
from riskgen.data.images import FULL_WHITE, as_stored, eight_bit
from riskgen.data.left_out import Unreadable, stop_if_many
from riskgen.data.listing import Entry
from riskgen.data.loader import NOT_DECODED, read_bytes
from riskgen.errors import UserError

CHUNK = 256
SHALLOW = -1  # the peak of an 8-bit image
# Opening so small a picture takes longer than a small network's step on it, in every job anew.
KEPT_DECODED_PIXELS, KEPT_DECODED_BYTES = 64 * 64, 2**29
COLUMNS = {
    **dict.fromkeys(["id", "split", "domain", "group", "sha256", "file"], "str"),
    **dict.fromkeys(["label", "height", "width", "offset", "length", "thumbnail", "peak"], "int64"),
    "decoded_at": "int64",
}


class Facts(NamedTuple):
    sha256: str
    size: tuple[int, int]
    peak: int
    thumbnail: bytes
    decoded: bytes  # empty unless the image is small and has 8 bits


@dataclass
class Reader:
    pack: BinaryIO  # takes the images that came out of archives
    small: BinaryIO  # takes the thumbnails
    threads: int
    bits: int | None  # the first table with 16-bit images settles it
    notes: list[str]
    unreadable: list[Unreadable] = field(default_factory=list)

    def table(
        self, entries: Iterable[Entry], label_of: Mapping[str, int], kind: str
    ) -> pd.DataFrame:
        """Return a row for each readable image. `kind` is what the notes call the images."""
        first_white = 2**self.bits - 1 if self.bits else FULL_WHITE
        tried: Counter[str] = Counter()
        parts, bad = [_frame([])], []

        def inspect(entry: Entry) -> Facts | Unreadable:
            try:
                return _facts(*content_of(entry), first_white)
            except UserError as error:
                return Unreadable(entry.id, entry.key, str(error))

        for chunk in self._in_chunks(inspect, entries):
            tried.update(entry.key for entry, _ in chunk)
            bad += [facts for _, facts in chunk if isinstance(facts, Unreadable)]
            good = [(entry, facts) for entry, facts in chunk if isinstance(facts, Facts)]
            parts.append(_frame([self._row(*each, label_of[each[0].key]) for each in good]))
        stop_if_many(bad, tried)
        self.unreadable += bad

        table = pd.concat(parts, ignore_index=True)
        deep = table[table["peak"] != SHALLOW]
        white = white_of(deep["peak"], self.bits)
        if white != first_white:
            table.loc[deep.index, "sha256"] = list(self._read_again(deep, white))
        if len(deep):
            self.bits = white.bit_length()
        self.notes += about_depth(deep, white, kind)
        return table.drop(columns="peak").assign(digest=table["sha256"].str[:16], white=white)

    def _in_chunks[Item](
        self, work: Callable[[Item], Facts | Unreadable], items: Iterable[Item]
    ) -> Iterator[list[tuple[Item, Facts | Unreadable]]]:
        rest = iter(items)
        with ThreadPoolExecutor(self.threads) as pool:
            while chunk := list(itertools.islice(rest, CHUNK)):
                results = (pool.map if self.threads > 1 else map)(work, chunk)
                yield list(zip(chunk, results, strict=True))

    def _row(self, entry: Entry, facts: Facts, label: int) -> tuple[object, ...]:
        decoded_at = NOT_DECODED
        if isinstance(entry.content, Path):
            file, offset, length = str(entry.content), 0, -1
        else:
            file, offset, length = None, self.pack.tell(), self.pack.write(entry.content)
            if facts.decoded and offset < KEPT_DECODED_BYTES:
                decoded_at = self.pack.tell()
                self.pack.write(facts.decoded)
        number = self.small.tell() // thumbnails.VALUES
        self.small.write(facts.thumbnail)
        texts = (entry.id, entry.split, entry.domain, entry.group, facts.sha256, file)
        return (*texts, label, *facts.size, offset, length, number, facts.peak, decoded_at)

    def _read_again(self, rows: pd.DataFrame, white: int) -> Iterator[str]:
        """Yield 16-bit images' hashes on the scale that they all settled.

        Their thumbnails are replaced.
        """
        self.pack.flush()
        places = rows.fillna({"file": self.pack.name})[["file", "offset", "length", "thumbnail"]]
        for chunk in self._in_chunks(
            lambda place: _facts(read_bytes(*place[:3]), place[0], white),
            places.itertuples(index=False, name=None),
        ):
            for place, facts in chunk:
                assert isinstance(facts, Facts)
                self.small.seek(place[3] * thumbnails.VALUES)
                self.small.write(facts.thumbnail)
                yield facts.sha256
        self.small.seek(0, os.SEEK_END)


def _frame(rows: list[tuple[object, ...]]) -> pd.DataFrame:
    return pd.DataFrame(rows, columns=list(COLUMNS)).astype(COLUMNS)


def content_of(entry: Entry) -> tuple[bytes, str]:
    """Return the encoded image, and its name for messages."""
    if isinstance(entry.content, Path):
        return read_bytes(str(entry.content)), str(entry.content)
    return entry.content, entry.id


def _facts(data: bytes, name: str, white: int) -> Facts:
    stored = as_stored(data, name)
    peak = int(stored.max()) if isinstance(stored, np.ndarray) else SHALLOW
    image = eight_bit(stored, white)
    thumbnail = thumbnails.thumbnail(image).tobytes()
    kept = peak == SHALLOW and image.height * image.width <= KEPT_DECODED_PIXELS
    pixels = image.tobytes() if kept else b""
    return Facts(pixel_sha256(image), (image.height, image.width), peak, thumbnail, pixels)


def pixel_sha256(image: Image.Image) -> str:
    """Return the hash that identifies a decoded image, whatever its file's name and format."""
    return hashlib.sha256(f"{image.size}".encode() + image.tobytes()).hexdigest()

"""Decodes each listed image once, for its hash, its size and its thumbnail."""

import hashlib
import itertools
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

import pandas as pd
from PIL import Image

from riskgen.data import thumbnails
from riskgen.data.dataset import read_bytes
from riskgen.data.images import decode
from riskgen.data.listing import Entry
from riskgen.errors import UserError

CHUNK = 256
COLUMNS = {
    **dict.fromkeys(["id", "split", "domain", "group", "digest", "sha256", "file"], "str"),
    **dict.fromkeys(["label", "height", "width", "offset", "length", "thumbnail"], "int64"),
}


@dataclass(frozen=True)
class Reader:
    pack: BinaryIO  # takes the images that came out of archives
    small: BinaryIO  # takes the thumbnails
    threads: int

    def table(self, entries: Iterator[Entry], label_of: Mapping[str, int]) -> pd.DataFrame:
        parts = [_frame([])]
        with ThreadPoolExecutor(self.threads) as pool:
            while chunk := list(itertools.islice(entries, CHUNK)):
                facts = (pool.map if self.threads > 1 else map)(_inspect, chunk)
                rows = [
                    self._row(entry, label_of[entry.key], *fact)
                    for entry, fact in zip(chunk, facts, strict=True)
                ]
                parts.append(_frame(rows))
        return pd.concat(parts, ignore_index=True)

    def _row(
        self, entry: Entry, label: int, sha256: str, size: tuple[int, int], thumbnail: bytes
    ) -> tuple[object, ...]:
        if isinstance(entry.content, Path):
            file, offset, length = str(entry.content), 0, -1
        else:
            file, offset, length = None, self.pack.tell(), self.pack.write(entry.content)
        number = self.small.tell() // thumbnails.VALUES
        self.small.write(thumbnail)
        texts = (entry.id, entry.split, entry.domain, entry.group, sha256[:16], sha256, file)
        return (*texts, label, *size, offset, length, number)


def _frame(rows: list[tuple[object, ...]]) -> pd.DataFrame:
    return pd.DataFrame(rows, columns=list(COLUMNS)).astype(COLUMNS)


def decoded(entry: Entry) -> Image.Image:
    if isinstance(entry.content, Path):
        return decode(read_bytes(str(entry.content)), str(entry.content))
    return decode(entry.content, entry.id)


def _inspect(entry: Entry) -> tuple[str, tuple[int, int], bytes]:
    try:
        image = decoded(entry)
    except UserError as error:
        raise UserError(f"{error} Replace it, or list '{entry.id}' under `exclude`.") from None
    sha256 = hashlib.sha256(f"{image.size}".encode() + image.tobytes()).hexdigest()
    return sha256, (image.height, image.width), thumbnails.thumbnail(image).tobytes()

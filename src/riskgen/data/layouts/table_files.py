"""Finds the image that a table's cell means: a path, an id without extension, or an address."""

import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from urllib.parse import parse_qs, unquote

from riskgen.data.listing import composed, images_below, is_image, plain_label, split_named_in
from riskgen.data.masks import MASK_WORD
from riskgen.errors import UserError, some

ADDRESS = re.compile(r"\w\w+://|/data/(upload|local-files)/")
UPLOAD_PREFIX = re.compile(r"^[0-9a-f]{8}-")  # Label Studio's


class ImageFinder:
    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def knows(self, cell: str) -> bool:
        return bool(self._candidates(as_path(cell)))

    def find(self, cells: Sequence[str], splits: Sequence[str]) -> list[Path | None]:
        """Return the file that each cell names, or None.

        `splits` tells train/7.jpg from test/7.jpg.
        """
        direct = [self._as_written(as_path(cell)) for cell in cells]
        options = [
            [file] if file else self._searched(cell)
            for cell, file in zip(cells, direct, strict=True)
        ]
        # Where splits number their images alike, a missing one must not be taken from another.
        alike = any(len(set(map(self._split, each))) > 1 for each in options if len(each) > 1)
        found = []
        for cell, split, file, files in zip(cells, splits, direct, options, strict=True):
            if alike and not file:
                files = [each for each in files if self._split(each) in ("", split or "train")]
            if len(files) > 1:
                raise UserError(
                    f"'{cell}' could be {some(files)}. Set `image_folder` to the folder that the "
                    "table means, or give each file's path."
                )
            found.append(files[0] if files else None)
        return found

    def _as_written(self, name: str) -> Path | None:
        spellings = (name, unicodedata.normalize("NFD", name), f"images/{name}")
        places = [self.folder / each for each in spellings]
        # riskgen exports paths from the working folder. A bare name is tried there last of all.
        if "/" in name:
            places += map(Path, spellings[:2])
        return next((place for place in places if os.path.isfile(place)), None)  # noqa: PTH113 (never raises)

    def _searched(self, cell: str) -> list[Path]:
        name = as_path(cell)
        files = self._candidates(name)
        if not files and ADDRESS.match(cell):
            base = name.rpartition("/")[2]
            files = self._candidates(base) or self._candidates(UPLOAD_PREFIX.sub("", base))
        photos = [file for file in files if not MASK_WORD.search(self._inside(file))]
        files = photos or files or [*filter(os.path.isfile, [Path(name)])]
        return [file for file in files if _stem(file.name) == _stem(name)] or files

    def _candidates(self, name: str) -> list[Path]:
        """List files of that name whose folders agree with those given, as far as both go."""
        *folders, base = name.casefold().split("/")
        suffix = Path(base).suffix if is_image(base) else ""

        def agrees(file: Path) -> bool:
            own = self._inside(file).split("/")[::-1]
            given = [each for each in reversed(folders) if each not in ("", ".")]
            return all(a == b for a, b in zip(given, filter(None, own), strict=False))

        files = self._by_stem.get(plain_label(_stem(name)).casefold(), [])
        return [file for file in files if file.name.lower().endswith(suffix) and agrees(file)]

    @cached_property
    def _by_stem(self) -> dict[str, list[Path]]:
        """Index the files by stem, with numbers made plain, as a spreadsheet turns 007 into 7."""
        files = defaultdict(list)
        for file in images_below(self.folder):
            files[plain_label(_stem(file.name)).casefold()].append(file)
        return files

    def _inside(self, file: Path) -> str:
        return composed("/".join(file.parts[len(self.folder.parts) : -1])).casefold()

    def _split(self, file: Path) -> str:
        return split_named_in(self._inside(file))


def as_path(cell: str) -> str:
    """Return a cell as a file path.

    Only the path of an address is kept: its query may hold a token.
    """
    if not ADDRESS.match(cell):
        return cell.replace("\\", "/")
    address, _, query = cell.partition("?")
    path = parse_qs(query).get("d", [unquote(re.sub(r"^\w+://[^/]*", "", address))])[0]
    return composed(path).replace("\\", "/")


def names_an_image(cell: str) -> bool:
    return is_image(as_path(cell).rpartition("/")[2])


def _stem(name: str) -> str:
    base = composed(name).rpartition("/")[2]
    return base.rpartition(".")[0] if is_image(base) else base

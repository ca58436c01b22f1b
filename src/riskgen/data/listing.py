"""What a dataset layout reports, and helpers that the layouts share."""

import os
import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from decimal import Decimal
from fnmatch import fnmatchcase
from pathlib import Path
from typing import NamedTuple

from riskgen.errors import UserError, suggest
from riskgen.study.config import RESULTS

IMAGE_SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".bmp", ".gif", ".webp", ".avif", ".jp2"),
    *(".tif", ".tiff", ".ppm", ".pgm", ".heic", ".heif", ".hif"),
)
LITTER = {"__macosx", "__pycache__", "@eadir", "$recycle.bin", "system volume information"}
SPLIT_NAMES = {
    **dict.fromkeys(["train", "training"], "train"),
    **dict.fromkeys(["val", "valid", "validation", "dev", "eval"], "val"),
    **dict.fromkeys(["test", "testing"], "test"),
}
# Why a file is left out.
MASK, MISSING_FILE, NO_LABEL_GIVEN = "segmentation mask", "missing", "no label"


class Entry(NamedTuple):
    id: str
    key: str  # of its class
    content: Path | bytes  # an image file, or an encoded image out of an archive
    split: str = ""
    domain: str = ""
    group: str = ""  # images that share one stay in one split


@dataclass(frozen=True)
class Listing:
    """A listing holds a dataset's classes, and lists its images on demand.

    The classes are known at once, because planning needs them.
    """

    keys: list[str]  # by label
    entries: Callable[[], Iterable[Entry]]
    watched: list[Path]  # a change below these makes the index stale
    names: dict[str, str] = field(default_factory=dict)  # where a key is no name
    present: list[str] | None = None  # where the data has only some of the classes
    fixed_splits: bool = False
    notes: list[str] = field(default_factory=list)
    # Files that are no entries, each with the reason. It is whole once the entries are listed.
    left_out: dict[str, str] = field(default_factory=dict)
    grouping: str = ""  # the column that gives the entries their group

    def name(self, key: str) -> str:
        return self.names.get(key, key.replace("_", " "))

    def labels(self, categories: list[str] | None) -> list[int]:
        present = set(self.present or self.keys)
        chosen = {self.find(name) for name in categories or []} or present
        if absent := chosen - present:
            raise UserError(f"Category '{absent.pop()}' has no images.")
        return [label for label, key in enumerate(self.keys) if key in chosen]

    def find(self, name: str) -> str:
        """Return the key of the class that a user means."""
        if name in self.keys:
            return name
        keys = [key for key in self.keys if folded(name) in (folded(key), folded(self.name(key)))]
        keys = keys or [key for key in self.keys if plain_label(key) == plain_label(name)]
        if len(keys) > 1:
            raise UserError(f"'{name}' could be {' or '.join(keys)}. Name one of those.")
        if not keys:
            raise UserError(
                f"There is no class '{name}'. {suggest(name, map(self.name, self.keys))}"
            )
        return keys[0]


def composed(name: str) -> str:
    """Join each accent to its letter (NFC).

    macOS stores an accent apart from its letter; other systems store them as one.
    """
    return unicodedata.normalize("NFC", name)


def folded(name: str) -> str:
    return " ".join(composed(name).replace("_", " ").casefold().split())


def plain_label(cell: str) -> str:
    """Spell a numeric label in one way, since a spreadsheet's 3.0, 03 and 3E+00 are all class 3."""
    label = re.sub(r"^\N{MINUS SIGN}(\d+)$|^(\d+)-$", r"-\1\2", cell)
    whole = re.fullmatch(r"[+-]?\d{1,99}([.,]0{1,2}|(\.\d+)?E\+\d\d)?", label)
    return str(int(Decimal(label.replace(",", ".")))) if whole else label


def split_named_in(name: str) -> str:
    """Return the split in a name such as seg_train or test-00000-of-00001, if there is one."""
    words = re.split(r"[^a-z]+", name.lower())
    return next((SPLIT_NAMES[word] for word in words if word in SPLIT_NAMES), "")


def is_litter(name: str) -> bool:
    return name.startswith((".", "~$")) or name.casefold() in LITTER


def is_image(name: str) -> bool:
    return name.lower().endswith(IMAGE_SUFFIXES) and not is_litter(name)


def is_excluded(name: str, patterns: Iterable[str]) -> bool:
    return any(name == each or fnmatchcase(name, each) for each in patterns)


def subfolders(folder: Path) -> list[Path]:
    return [folder / name for name in sorted(_contents(str(folder))[0], key=composed)]


def names_below(folder: Path | str) -> Iterator[str]:
    folders, files = _contents(str(folder))
    yield from (f"{folder}/{name}" for name in sorted(files))
    for name in sorted(folders):
        yield from names_below(f"{folder}/{name}")


def _contents(folder: str) -> tuple[list[str], list[str]]:
    """Name a folder's subfolders and files, without litter or what riskgen itself writes."""
    try:
        with os.scandir(folder) as found:
            entries = [each for each in found if not is_litter(each.name)]
        folders = [each for each in entries if each.is_dir()]
    except OSError as error:
        raise UserError(f"{error.filename} cannot be read: {error.strerror}.") from None
    for each in folders:
        if each.is_symlink() and _leads_back(Path(each.path)):
            raise UserError(f"{each.path} is a link to a folder above it. Remove that loop.")
    files = [each.name for each in entries if not each.is_dir()]
    return [each.name for each in folders if not _is_ours(Path(each.path))], files


def _leads_back(link: Path) -> bool:
    above = link.parents if link.is_absolute() else link.parents[:-1] or [link.parent]
    return any(parent.resolve().is_relative_to(link.resolve()) for parent in above)


def _is_ours(folder: Path) -> bool:
    if folder.name == RESULTS.name:
        return folder.resolve() == RESULTS.resolve() or any(folder.glob("*/work/agenda.json"))
    return os.path.isdir(folder / ".locks")  # noqa: PTH112 (never raises); a folder of downloads


def files_below(folder: Path) -> Iterator[Path]:
    return map(Path, names_below(folder))


def images_below(folder: Path) -> Iterator[Path]:
    return (file for file in files_below(folder) if is_image(file.name))


def first_existing(root: Path, *names: str) -> Path | None:
    return next((root / name for name in names if (root / name).exists()), None)

"""Files that are either whole or absent, and their hashes."""

import hashlib
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from riskgen.runtime.seeds import fingerprint

WEIGHT_SUFFIXES = (".pt", ".pth", ".bin", ".safetensors", ".ckpt", ".th", ".tar", ".pkl")


@contextmanager
def atomic(destination: Path, sole_writer: bool = False) -> Iterator[Path]:
    """Yield a path for a file or folder, which gets its real name only if the block succeeds.

    A sole writer always takes the same path, and so clears away what a killed one left.
    """
    destination.parent.mkdir(parents=True, exist_ok=True)
    mark = "draft" if sole_writer else uuid.uuid4().hex[:8]
    draft = destination.with_name(f".{mark}.{destination.name}")
    try:
        remove(draft)
        yield draft
        if draft.is_dir():
            remove(destination)
        draft.replace(destination)
    finally:
        remove(draft)


def remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def write_text(destination: Path, text: str) -> None:
    with atomic(destination) as draft:
        draft.write_text(text, encoding="utf-8")


def file_hash(path: Path, algorithm: str = "sha256") -> str:
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, algorithm).hexdigest()


def content_hash(path: Path) -> str:
    """The SHA-256 of a file, or one hash over the visible files below a folder."""
    if path.is_file():
        return file_hash(path)
    names = sorted(file.relative_to(path) for file in path.rglob("*") if file.is_file())
    visible = [name for name in names if not any(part.startswith(".") for part in name.parts)]
    return fingerprint([(name.as_posix(), file_hash(path / name)) for name in visible])


def signature(path: Path) -> str:
    """Changes when a file does, or when a folder gains or loses a checkpoint."""
    if path.is_dir():
        return " ".join(
            sorted(each.name for each in path.iterdir() if each.suffix in WEIGHT_SUFFIXES)
        )
    return f"{path.stat().st_size} {path.stat().st_mtime_ns}" if path.exists() else ""

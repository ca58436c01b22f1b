"""Records which files riskgen put at an output, so that it removes no others."""

import json
import os
from collections.abc import Iterator
from pathlib import Path

from riskgen.runtime.files import file_hash, write_text

MADE = ".made"


def record_of(output: Path) -> Path:
    return output.with_name(MADE) / output.name


def files_at(path: Path) -> Iterator[Path]:
    """Yield the path itself, or if it is a folder, all files and links below it. Follow no link."""
    if path.is_dir() and not path.is_symlink():
        for each in path.iterdir():
            yield from files_at(each)
    elif os.path.lexists(path):
        yield path


def record_made(output: Path, draft: Path | None = None) -> None:
    """Record all files at `output`, or those of a draft that is about to get its name."""
    place, record = draft or output, {}
    for file in files_at(place):
        facts = file.lstat()
        record[file.relative_to(place).as_posix()] = facts.st_size, facts.st_mtime_ns, _hash(file)
    write_text(record_of(output), json.dumps(record))


def recorded_files(output: Path) -> set[Path] | None:
    """Return the recorded files that are still as they were made, or None if there is no record."""
    try:
        record = json.loads(record_of(output).read_bytes())
    except (FileNotFoundError, ValueError):
        return None
    unchanged = set()
    for file in files_at(output):
        size, date, digest = record.get(file.relative_to(output).as_posix(), (None, None, None))
        facts = file.lstat()
        # Copying a results folder changes the dates.
        if facts.st_size == size and (facts.st_mtime_ns == date or _hash(file) == digest):
            unchanged.add(file)
    return unchanged


def _hash(file: Path) -> str:
    return str(file.readlink()) if file.is_symlink() else file_hash(file)

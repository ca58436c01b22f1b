"""A shard's finished images, kept apart from its declared output so that they outlive a kill."""

import json
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from riskgen.runtime.files import atomic, file_hash, write_text
from riskgen.runtime.older_formats import former_image_name, former_shelf

Record = dict[str, Any]


class Stock(NamedTuple):
    intact: dict[str, Record]
    damaged_batches: list[list[str]]  # the ids of each batch that has lost an image since


class ImageStore:
    """A store holds PNG files, and a journal with a page per batch: each image's key and hash.

    A file's name holds its key, so that no other image ever takes its place. Each shard keeps its
    pages on a shelf that is named for its `start`, since a set can have 20,000 shards.
    """

    def __init__(self, folder: Path, start: int) -> None:
        self.folder, self._start = folder, start
        self._journal = folder / ".journal"

    def stock(self, keys: dict[str, str]) -> Stock:
        """Return what is left of the samples that were made under these keys."""
        intact, batches = {}, []
        on_disk = {each for each, key in keys.items() if self._has_a_file(each, key)}
        for shelf in self._shelves():
            for page in _pages(shelf):
                wanted = [each for each in page if keys.get(each["sample_id"]) == each["key"]]
                for record in wanted:
                    file = self.folder / _name(record)
                    if file.exists() and file_hash(file) == record["sha256"]:
                        intact[record["sample_id"]] = record | {"file": str(file)}
                if len(wanted) == len(page):
                    batches.append([record["sample_id"] for record in page])
            if intact.keys() >= on_disk:
                break
        return Stock(intact, [batch for batch in batches if not intact.keys() >= set(batch)])

    def add(self, records: list[Record], pictures: list[bytes]) -> dict[str, Record]:
        for record, picture in zip(records, pictures, strict=True):
            file = self._file(record["sample_id"], record["key"])
            with atomic(file, sole_writer=True) as draft:
                draft.write_bytes(picture)
            record |= {"name": file.name, "sha256": file_hash(file), "bytes": len(picture)}
        page = self._journal / str(self._start) / f"{uuid.uuid4().hex}.json"
        write_text(page, json.dumps(records))
        return {r["sample_id"]: r | {"file": str(self.folder / r["name"])} for r in records}

    def _file(self, sample_id: str, key: str) -> Path:
        return self.folder / f"{sample_id}-{key[:12]}.png"

    def _has_a_file(self, sample_id: str, key: str) -> bool:
        former = self.folder / former_image_name(sample_id)
        return self._file(sample_id, key).exists() or former.exists()

    def _shelves(self) -> Iterator[Path]:
        """Yield this store's shelf, then the nearest, since an edit seldom moves an image far."""
        yield self._journal / str(self._start)
        starts = {int(each.name) for each in self._journal.glob("[0-9]*/")} - {self._start}
        for start in sorted(starts, key=lambda start: abs(start - self._start)):
            yield self._journal / str(start)
        yield former_shelf(self._journal)


def journalled_images(folder: Path) -> set[tuple[str, str]]:
    """Return the name and the hash of every image that was ever added to the store in `folder`."""
    journal = folder / ".journal"
    shelves = (former_shelf(journal), *journal.glob("[0-9]*/"))
    pages = (page for shelf in shelves for page in _pages(shelf))
    return {(_name(record), record["sha256"]) for page in pages for record in page}


def _name(record: Record) -> str:
    return record.get("name", former_image_name(record["sample_id"]))


def _pages(shelf: Path) -> Iterator[list[Record]]:
    for page in sorted(shelf.glob("[!.]*.json")):
        try:
            yield json.loads(page.read_bytes())
        except ValueError:  # cut short when a machine went down; its images are made again
            continue

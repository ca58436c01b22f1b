"""A shard's finished images, kept apart from its declared output so that they outlive a kill."""

import json
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from riskgen.runtime.files import atomic, file_hash, write_text

Record = dict[str, Any]


class Stock(NamedTuple):
    intact: dict[str, Record]
    damaged_batches: list[list[str]]  # the ids of each batch that has lost an image since


class ImageStore:
    """PNG files, and a journal with a page per batch: each image's key and hash.

    A file's name holds its key, so that no other image ever takes its place.
    """

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.journal = folder / ".journal"

    def stock(self, keys: dict[str, str]) -> Stock:
        """Of the samples that were made under these keys."""
        intact, batches = {}, []
        for page in self._pages():
            wanted = [record for record in page if keys.get(record["sample_id"]) == record["key"]]
            for record in wanted:
                # Format 1 recorded no name.
                file = self.folder / record.get("name", f"{record['sample_id']}.png")
                if file.exists() and file_hash(file) == record["sha256"]:
                    intact[record["sample_id"]] = record | {"file": str(file)}
            if len(wanted) == len(page):
                batches.append([record["sample_id"] for record in page])
        return Stock(intact, [batch for batch in batches if not intact.keys() >= set(batch)])

    def add(self, records: list[Record], pictures: list[bytes]) -> dict[str, Record]:
        for record, picture in zip(records, pictures, strict=True):
            file = self.folder / f"{record['sample_id']}-{record['key'][:12]}.png"
            with atomic(file, sole_writer=True) as draft:
                draft.write_bytes(picture)
            record |= {"name": file.name, "sha256": file_hash(file), "bytes": len(picture)}
        write_text(self.journal / f"{uuid.uuid4().hex}.json", json.dumps(records))
        return {r["sample_id"]: r | {"file": str(self.folder / r["name"])} for r in records}

    def _pages(self) -> Iterator[list[Record]]:
        for page in sorted(self.journal.glob("[!.]*.json")):
            try:
                yield json.loads(page.read_bytes())
            except ValueError:  # cut short when a machine went down; its images are made again
                continue

"""A shard's finished images, kept apart from its declared output so that they outlive a kill."""

import json
import uuid
from pathlib import Path
from typing import Any

from riskgen.runtime.files import atomic, file_hash, write_text

Record = dict[str, Any]


class ImageStore:
    """PNG files, and a journal of the settings and the hash that each was made with."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.journal = folder / ".journal"

    def file(self, sample_id: str) -> Path:
        return self.folder / f"{sample_id}.png"

    def finished(self, keys: dict[str, str]) -> dict[str, Record]:
        """The records of those samples that were made under these keys and are still intact."""
        found = {}
        for page in sorted(self.journal.glob("[!.]*.json")):
            for record in json.loads(page.read_bytes()):
                file = self.file(record["sample_id"])
                wanted = keys.get(record["sample_id"]) == record["key"]
                if wanted and file.exists() and file_hash(file) == record["sha256"]:
                    found[record["sample_id"]] = record
        return found

    def add(self, records: list[Record], pictures: list[bytes]) -> None:
        for record, picture in zip(records, pictures, strict=True):
            file = self.file(record["sample_id"])
            with atomic(file) as draft:
                draft.write_bytes(picture)
            record["sha256"] = file_hash(file)
        write_text(self.journal / f"{uuid.uuid4().hex}.json", json.dumps(records))

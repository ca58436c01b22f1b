"""Notices test files that have changed since a dataset was indexed."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from riskgen.data.dataset import TABLE_FILE, Dataset
from riskgen.data.indexing import Indexing
from riskgen.data.layouts import list_dataset
from riskgen.data.listing import Entry, is_excluded
from riskgen.data.loader import Images
from riskgen.data.reading import pixel_sha256


def changed_test_files(settings: Indexing, data: Dataset) -> list[str]:
    """Name the test images that are gone, or have other pixels or another label."""
    # The index has its own copy of the images that came in archives.
    rows = data.rows("test").query("length < 0")
    keys = {entry.id: entry.key for entry in _entries(settings, data)}
    given = [data.card.classes[label].key for label in rows["given_label"]]
    same = rows["id"].map(keys) == given
    if same.any():
        hashes = Images(rows[same], lambda image: np.array(pixel_sha256(image))).batches(64)
        same[same] = np.char.startswith(np.concatenate(list(hashes)), [*rows["digest"][same]])
    return rows["id"][~same].tolist()


def added_test_files(settings: Indexing, data: Dataset, folder: Path) -> list[str]:
    """Name the files in the user's test split that came after the index in `folder` was made."""
    known, indexed = set(data.table["id"]), (folder / TABLE_FILE).stat().st_mtime
    keys = {data.card.classes[label].key for label in data.card.labels}
    return [
        entry.id
        for entry in _entries(settings, data)
        if entry.split == "test" and entry.id not in known
        if not is_excluded(entry.id, settings.spec.exclude)
        if entry.key in keys or not settings.spec.categories
        # An older file is one that the index left out, such as a duplicate.
        if isinstance(entry.content, Path) and entry.content.stat().st_ctime > indexed
    ]


def _entries(settings: Indexing, data: Dataset) -> Iterator[Entry]:
    if (data.table["length"] < 0).any():
        yield from list_dataset(settings.source, settings.spec).entries()

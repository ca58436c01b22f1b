"""One attribute of CelebAMask-HQ as a two-class problem: label 1 means present."""

from collections.abc import Iterator
from pathlib import Path

from riskgen.data.listing import Entry, Listing, first_existing, folded
from riskgen.errors import UserError, suggest
from riskgen.study.datasets import DatasetSpec

ANNOTATIONS = "CelebAMask-HQ-attribute-anno.txt"


def celeba(root: Path, spec: DatasetSpec) -> Listing | None:
    file = first_existing(root, ANNOTATIONS, f"CelebAMask-HQ/{ANNOTATIONS}")
    if file is None:
        return None
    images = file.parent / "CelebA-HQ-img"
    _count, header, *lines = file.read_text(encoding="utf-8-sig").splitlines()
    attributes = [folded(name) for name in header.split()]
    attribute = folded(spec.attribute or "")
    if attribute not in attributes:
        raise UserError(f"{file}: choose an `attribute`. {suggest(attribute, header.split())}")
    keys = [f"not {attribute}", attribute]

    def entries() -> Iterator[Entry]:
        for name, *values in filter(None, map(str.split, lines)):
            yield Entry(name, keys[values[attributes.index(attribute)] == "1"], images / name)

    return Listing(keys, entries, [file, images])

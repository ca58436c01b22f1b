"""NICO++ with its official lists, which settle the test images and the order of the classes."""

from pathlib import Path

from riskgen.data.listing import Entry, Listing, first_existing
from riskgen.errors import UserError
from riskgen.study.datasets import DatasetSpec


def nico(root: Path, spec: DatasetSpec) -> Listing | None:
    lists = first_existing(root, "NICO_DG_official", "txtlist/NICO_DG_official")
    if lists is None:
        return None
    images = root / "NICO_DG"
    entries = []
    labels: dict[str, int] = {}
    for split in ("train", "test"):
        for file in sorted(lists.glob(f"[!.]*_{split}.txt")):
            for line in filter(str.strip, file.read_text(encoding="utf-8-sig").splitlines()):
                # Class names have spaces, and each list carries its maker's own path prefix.
                path, label = line.rsplit(maxsplit=1)
                domain, key, name = path.split("/")[-3:]
                if labels.setdefault(key, int(label)) != int(label):
                    raise UserError(f"{file} gives '{key}' another label than the lists before it.")
                if not name.startswith("."):
                    relative = f"{domain}/{key}/{name}"
                    entries.append(Entry(relative, key, images / relative, split, domain))
    return Listing(sorted(labels, key=labels.__getitem__), lambda: entries, [lists, images])

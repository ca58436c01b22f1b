"""The shipped Fashion-MNIST subset."""

from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np

from riskgen.data.images import encode_png
from riskgen.data.listing import Entry, Listing
from riskgen.errors import UserError, suggest
from riskgen.study.datasets import DatasetSpec

NAMES = [
    *("T-shirt", "trousers", "pullover", "dress", "coat"),
    *("sandal", "shirt", "sneaker", "bag", "ankle boot"),
]
ATTRIBUTES = {"footwear": (5, 7, 9), "long-sleeved": (2, 4, 6), "top": (0, 2, 4, 6)}
# The unseen domains of builtin:fashion-domains.
DOMAINS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "dim": lambda picture: picture // 2,
    "coarse": lambda picture: picture[::2, ::2].repeat(2, 0).repeat(2, 1),
    "shifted": lambda picture: np.roll(picture, 2, axis=1),
}


def fashion(folder: Path, spec: DatasetSpec) -> Listing | None:
    if not spec.path.startswith("builtin:fashion"):
        return None
    keys = key_of = NAMES
    if spec.attribute:
        if spec.attribute not in ATTRIBUTES:
            raise UserError(
                f"No attribute '{spec.attribute}'. {suggest(spec.attribute, ATTRIBUTES)}"
            )
        keys = [f"not {spec.attribute}", spec.attribute]
        key_of = [keys[label in ATTRIBUTES[spec.attribute]] for label in range(len(NAMES))]
    domains = ["plain", *DOMAINS] if spec.path.endswith("-domains") else [""]

    def entries() -> Iterator[Entry]:
        with np.load(folder / "images.npz") as arrays:
            for split in ("train", "val", "test"):
                labels = arrays[f"{split}_labels"]
                for row, picture in enumerate(arrays[f"{split}_images"]):
                    domain = domains[row % len(domains) if split == "test" else 0]
                    content = encode_png(DOMAINS[domain](picture) if domain in DOMAINS else picture)
                    yield Entry(f"{split}#{row}", key_of[labels[row]], content, split, domain)

    return Listing(keys, entries, [folder], fixed_splits=True)

"""Rebuild the shipped Fashion-MNIST subset from the four original idx files.

Usage: python tools/make_fashion_subset.py FOLDER_WITH_IDX_FILES
"""

import gzip
import sys
from pathlib import Path

import numpy as np

DESTINATION = Path(__file__).parents[1] / "src/riskgen/builtin/fashion/images.npz"
# Split: the original file, and which of each class's images, in file order.
SPLITS = {"train": ("train", 0, 1000), "val": ("train", 1000, 1200), "test": ("t10k", 0, 400)}


def read_idx(path: Path, header: int) -> np.ndarray:
    return np.frombuffer(gzip.decompress(path.read_bytes()), np.uint8, offset=header)


def main(folder: Path) -> None:
    arrays = {}
    for split, (source, start, stop) in SPLITS.items():
        images = read_idx(folder / f"{source}-images-idx3-ubyte.gz", 16).reshape(-1, 28, 28)
        labels = read_idx(folder / f"{source}-labels-idx1-ubyte.gz", 8)
        rows = np.concatenate([np.flatnonzero(labels == label)[start:stop] for label in range(10)])
        arrays |= {f"{split}_images": images[rows], f"{split}_labels": labels[rows]}
    np.savez_compressed(DESTINATION, **arrays)


if __name__ == "__main__":
    main(Path(sys.argv[1]))

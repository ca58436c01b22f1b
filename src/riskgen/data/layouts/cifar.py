"""CIFAR-10 and CIFAR-100 in their original Python 2 pickles."""

import pickle
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from riskgen.data.images import encode_png
from riskgen.data.listing import Entry, Listing
from riskgen.errors import UserError
from riskgen.study.datasets import DatasetSpec

# Folder: the file of names, the prefix of its keys, and each batch's split.
FORMS = {
    "cifar-10-batches-py": (
        "batches.meta",
        "",
        {f"data_batch_{n}": "train" for n in range(1, 6)} | {"test_batch": "test"},
    ),
    "cifar-100-python": ("meta", "fine_", {"train": "train", "test": "test"}),
}


class _ArraysOnly(pickle.Unpickler):
    """This unpickler loads only NumPy's arrays, since a pickle can run any code that it names."""

    def find_class(self, module: str, name: str) -> Any:
        builders = ("_reconstruct", "ndarray", "dtype", "_frombuffer", "scalar")
        if (module, name) == ("_codecs", "encode") or (
            module.split(".")[0] == "numpy" and name in builders
        ):
            return super().find_class(module.replace("numpy.core", "numpy._core"), name)
        raise pickle.UnpicklingError(f"it would run {module}.{name}")


def cifar(path: Path, spec: DatasetSpec) -> Listing | None:
    for usual_name, (meta, prefix, batches) in FORMS.items():
        for folder in (path, path / usual_name):
            if (folder / meta).is_file():
                return _listing(folder, meta, prefix, batches)
    return None


def _listing(folder: Path, meta: str, prefix: str, batches: dict[str, str]) -> Listing:
    keys = _read(folder / meta)[f"{prefix}label_names"]

    def entries() -> Iterator[Entry]:
        for name, split in batches.items():
            batch = _read(folder / name)
            pictures = batch["data"].reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1)
            for row, label in enumerate(batch[f"{prefix}labels"]):
                yield Entry(f"{name}#{row}", keys[label], encode_png(pictures[row]), split)

    return Listing(keys, entries, [folder])


def _read(file: Path) -> Any:
    try:
        with file.open("rb") as stream:
            return _ArraysOnly(stream, encoding="latin1").load()
    except (OSError, EOFError, pickle.UnpicklingError) as error:
        raise UserError(f"{file} is not a CIFAR batch: {error}.") from None

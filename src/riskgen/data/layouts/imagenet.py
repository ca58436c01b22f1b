"""ImageNet's flat validation folder, labelled by Kaggle's CSV or by the devkit."""

from collections.abc import Iterator
from pathlib import Path

from riskgen.data.listing import Entry, Listing, first_existing, images_below
from riskgen.errors import UserError
from riskgen.study.datasets import DatasetSpec

IMAGE_FOLDERS = ("ILSVRC/Data/CLS-LOC/val", "val", "ILSVRC2012_img_val", ".")


def imagenet_validation(root: Path, spec: DatasetSpec) -> Listing | None:
    labels = first_existing(root, "LOC_val_solution.csv", "ILSVRC2012_devkit_t12/data")
    if labels is None:
        return None
    synsets = _from_kaggle(labels) if labels.is_file() else _from_devkit(labels)
    folder = first_existing(root, *IMAGE_FOLDERS) or root

    def entries() -> Iterator[Entry]:
        for file in images_below(folder):
            if file.stem in synsets:
                yield Entry(file.name, synsets[file.stem], file)
            elif file.name.startswith("ILSVRC2012_val"):
                raise UserError(f"{labels} has no label for {file}.")

    return Listing(sorted(set(synsets.values())), entries, [labels, folder])


def _from_kaggle(table: Path) -> dict[str, str]:
    rows = (line.split(",") for line in table.read_text(encoding="utf-8-sig").splitlines()[1:])
    return {row[0]: row[1].split()[0] for row in rows if row[0]}


def _from_devkit(folder: Path) -> dict[str, str]:
    from scipy.io import loadmat

    # The devkit numbers the classes in an order of its own, which no model uses.
    meta = loadmat(folder / "meta.mat", squeeze_me=True)["synsets"]
    synsets = {int(row["ILSVRC2012_ID"]): str(row["WNID"]) for row in meta}
    truth = (folder / "ILSVRC2012_validation_ground_truth.txt").read_text(encoding="utf-8").split()
    return {f"ILSVRC2012_val_{n:08d}": synsets[int(id_)] for n, id_ in enumerate(truth, 1)}

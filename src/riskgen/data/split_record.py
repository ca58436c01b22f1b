"""The split that each image was given, kept from one run of a study to the next.

An image keeps its split, and one that riskgen has trained on never becomes a test image. The
record outlives the index, and has the images that have since left the dataset too.
"""

from dataclasses import dataclass, field
from pathlib import Path

import pandas as pd

from riskgen.data.dataset import REJECTED, SPARE, TABLE_FILE, UNLABELLED, Dataset
from riskgen.errors import UserError
from riskgen.runtime.files import atomic

COLUMNS = {"digest": "str", "group": "str", "given": "str", "split": "str"}
COLUMNS |= {"fitting": "bool", "trained": "bool"}
UNKNOWN = "?"  # the user's own split, which earlier releases did not store


def _no_images() -> pd.DataFrame:
    return pd.DataFrame(columns=list(COLUMNS)).astype(COLUMNS)


@dataclass(frozen=True)
class SplitRecord:
    """A split record holds the split that each image was given.

    `given` is the user's own split, and `trained` marks what a study trained or validated on.
    """

    images: pd.DataFrame = field(default_factory=_no_images)
    asked: str = ""  # the settings by which the user chose the splits
    needs: str = ""

    @classmethod
    def read(cls, file: Path | None) -> "SplitRecord":
        if not (file and file.exists()):
            return cls()
        try:
            images = pd.read_parquet(file, columns=list(COLUMNS))
        except (OSError, ValueError):
            raise UserError(
                f"{file}, which records the splits, is damaged. Restore it, or delete it to go on "
                "from the latest index, which lacks the images that have since been removed."
            ) from None
        return cls(images, images.attrs.get("asked", ""), images.attrs.get("needs", ""))

    def write(self, file: Path) -> None:
        images = self.images[list(COLUMNS)].astype(COLUMNS).reset_index(drop=True)
        images.attrs = {"asked": self.asked, "needs": self.needs}
        with atomic(file) as draft:
            images.to_parquet(draft)

    def has_trained_on(self, rows: pd.DataFrame) -> "pd.Series[bool]":
        return rows["digest"].isin(self.images["digest"][self.images["trained"]])

    def has_trained_on_group(self, rows: pd.DataFrame) -> "pd.Series[bool]":
        return rows["group"].ne("") & rows["group"].isin(
            self.images["group"][self.images["trained"]]
        )

    def updated(self, rows: pd.DataFrame, asked: str, needs: str) -> "SplitRecord":
        """Add these images. If the user has `asked` for other splits, only `trained` lives on."""
        earlier = self.images[self.images["trained"] | (self.asked in ("", asked))]
        rows = rows.assign(trained=rows["trained"] | self.has_trained_on(rows))[list(COLUMNS)]
        return SplitRecord(pd.concat([rows, earlier]).drop_duplicates("digest"), asked, needs)


def adopt_index(folder: Path, file: Path, trains: bool) -> None:
    """Start the record from an index that an earlier release left, before that is made again."""
    if file.exists() or not (folder / TABLE_FILE).exists():
        return
    data = Dataset.load(folder)
    rows = pd.concat([data.table, data.unlabelled] if len(data.unlabelled) else [data.table])
    rows = rows[rows["split"] != REJECTED]
    trained = trains & rows["split"].isin(["train", "val", UNLABELLED])
    rows = rows.assign(given=UNKNOWN, split=rows["split"].str.removeprefix(SPARE), trained=trained)
    SplitRecord(rows).write(file)

"""An indexed dataset is a table of its images, and a card that describes it."""

from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pandas as pd
from pydantic import BaseModel

from riskgen.runtime.older_formats import with_later_columns

OUTSIDE_FOLDER = "outside"
TABLE_FILE, UNLABELLED_FILE = "index.parquet", "unlabelled.parquet"
UNLABELLED, REJECTED = "unlabelled", "rejected"  # splits
SPARE = "spare "  # before the split of an image beyond the study's `limit`
# Those that measure come first. Of related images, the one that comes first is kept.
SPLIT_ORDER = {"test": 0, "unseen": 0, "val": 1, "train": 2, "": 3, UNLABELLED: 4}
NO_LABEL = -1


class Category(BaseModel):
    key: str  # as the dataset spells it: a folder's name, a synset id
    name: str
    prompt: str


class DatasetCard(BaseModel):
    classes: list[Category]  # by label
    labels: list[int]  # those that the study uses
    size: tuple[int, int] | None  # when all images share one
    short_side: int  # the median
    listed: int
    counts: dict[str, int]  # by split
    notes: list[str]
    sha256: str
    unlabelled: int = 0
    grouping: str = ""  # the column whose groups stay in one split


@dataclass(frozen=True)
class Dataset:
    """A dataset holds the table of its images, and its card.

    `table` has a row per image: id, sha256 (of its pixels), digest (the start of that), file,
    offset, length, white (in 16-bit files), label, domain, group, split, its place among the
    thumbnails, and `fitting`: whether it is one of `validation()`. Where a person has `reviewed` an
    image, `label` is theirs and `given_label` the dataset's, or its split is "rejected". The RGB
    values of a small image from an archive also lie in its file as they are, from `decoded_at`.
    Images that are not independent, being of one patient, item, clip or photo, share a `unit`. A
    test image is `related` if the user's own training or validation split had an image of its unit,
    or if riskgen has trained on one.

    `unlabelled` has the same columns, with the split "unlabelled" and, until reviewed, label -1.
    """

    table: pd.DataFrame
    card: DatasetCard
    unlabelled: pd.DataFrame = field(default_factory=pd.DataFrame)

    @classmethod
    def load(cls, folder: Path) -> "Dataset":
        table = _read_table(folder, TABLE_FILE)
        unlabelled = table.iloc[:0]
        if (folder / UNLABELLED_FILE).exists():
            unlabelled = _read_table(folder, UNLABELLED_FILE)
        return cls(table, cls.read_card(folder), unlabelled)

    @staticmethod
    def read_card(folder: Path) -> DatasetCard:
        return DatasetCard.model_validate_json((folder / "card.json").read_bytes())

    def rows(self, *splits: str, limit: int | None = None) -> pd.DataFrame:
        """Return these splits' images in a seeded order, with every prefix stratified by class."""
        chosen = self.table[self.table["split"].isin(splits)]
        return chosen.iloc[:limit].reset_index(drop=True)

    def pool(self) -> pd.DataFrame:
        """Return the images that samples may start from, with the classes taking turns.

        They are the training images, or without any, the validation images. Where a ready-made
        model's folder is halved, they are that half, whether or not anything trains.
        """
        split, fitting = self.table["split"], self.table["fitting"]
        train = split == "train"
        rows = self.table[
            fitting if (fitting & train).any() else train if train.any() else split == "val"
        ]
        turn = rows.groupby("label").cumcount()
        return rows.iloc[np.lexsort((rows["label"], turn))].reset_index(drop=True)

    def validation(self, fraction: float = 1.0) -> pd.DataFrame:
        """Return the images for the Gaussians and the error predictor: a share of each class."""
        rows = self.table[self.table["fitting"]]
        by_class = rows.groupby("label")["label"]
        quota = np.maximum(2, np.ceil(by_class.transform("size") * fraction))
        return rows[by_class.cumcount() < quota].reset_index(drop=True)


def _read_table(folder: Path, name: str) -> pd.DataFrame:
    table = pd.read_parquet(folder / name)
    # Images that came packed in archives were copied, one after another, into one file.
    table["file"] = table["file"].fillna(str(folder / "images.bin"))
    return with_later_columns(table)

"""The judge's one pass over the real images, as the jobs that follow read it."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from riskgen.data.dataset import REJECTED, UNLABELLED, Dataset, DatasetCard
from riskgen.evaluation.strangers import strangers
from riskgen.steps import jobs
from riskgen.steps.context import Context

MOST_A_SPLIT = 100_000
JUDGE_FITTED_ON = ("train", "val")


def real_rows(data: Dataset) -> pd.DataFrame:
    """Return the images to look into: labelled ones within the study's limits, then the rest."""
    rows = pd.concat([data.table, data.unlabelled] if len(data.unlabelled) else [data.table])
    rows = rows[~rows["split"].str.startswith("spare")]
    return rows.groupby("split").head(MOST_A_SPLIT).reset_index(drop=True)


class Judged(NamedTuple):
    """This holds the judge's table, logits and features, with a row for each of `real_rows`."""

    table: pd.DataFrame  # id, split, the judge's prediction, stranger, features_held_out
    logits: np.ndarray  # of the dataset's classes
    features: np.ndarray

    @classmethod
    def of(
        cls,
        rows: pd.DataFrame,
        logits: np.ndarray,
        features: np.ndarray,
        card: DatasetCard,
        frozen: bool,
    ) -> "Judged":
        """Record the judge's outputs. Unless `frozen`, its features have learnt some labels."""
        among = np.full((len(rows), len(card.classes)), -np.inf, np.float32)
        among[:, card.labels] = logits[:, card.labels]
        held_out = frozen | ~rows["split"].isin(JUDGE_FITTED_ON)
        table = rows[["id", "split"]].assign(
            prediction=logits.argmax(1), stranger=False, features_held_out=held_out
        )
        unlabelled = (rows["split"] == UNLABELLED).to_numpy()
        if unlabelled.any():
            # An unlabelled image that the user has given a class shows what belongs, too.
            known = ((rows["label"] >= 0) & (rows["split"] != REJECTED)).to_numpy()
            asked, own = unlabelled & ~known, rows.assign(held_out=held_out)[known]
            no_class = ~table["prediction"][asked].isin(card.labels)
            table.loc[asked, "stranger"] = no_class | strangers(
                features[asked], features[known], own
            )
        return cls(table, among, features)

    @classmethod
    def read(cls, folder: Path | None) -> "Judged | None":
        """Read the judge's outputs.

        Return None where there is no judge, or it had no images to be fitted on.
        """
        if not folder or not (folder / "table.parquet").exists():
            return None
        arrays = (np.load(folder / f"{name}.npy", mmap_mode="r") for name in cls._fields[1:])
        return cls(pd.read_parquet(folder / "table.parquet"), *arrays)

    def write(self, folder: Path) -> None:
        self.table.to_parquet(folder / "table.parquet")
        for name in self._fields[1:]:
            np.save(folder / f"{name}.npy", getattr(self, name))

    @property
    def has_frozen_features(self) -> bool:
        """Tell whether no label of the dataset has shaped the features."""
        return bool(self.table["features_held_out"].all())


def judge_predictions(job: jobs.JudgePredictions, context: Context) -> None:
    rows, judged = real_rows(Dataset.load(job.data)), Judged.read(job.judged)
    rows = rows[["id", "label", "split"]].assign(
        prediction=judged.table["prediction"] if judged else 0
    )
    rows[(rows["split"] == "test") & bool(judged)].to_parquet(context.draft)

"""The judge's one pass over the real images, as the jobs that follow read it."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import softmax

from riskgen.data.dataset import Dataset
from riskgen.stages.context import Context
from riskgen.study import jobs

MOST_A_SPLIT = 100_000


def real_rows(data: Dataset) -> pd.DataFrame:
    """The images that are looked into: labelled ones within the study's limits, then the rest."""
    rows = pd.concat([data.table, data.unlabelled] if len(data.unlabelled) else [data.table])
    rows = rows[~rows["split"].str.startswith("spare")]
    return rows.groupby("split").head(MOST_A_SPLIT).reset_index(drop=True)


class Judged(NamedTuple):
    """Each has a row for each of `real_rows`."""

    table: pd.DataFrame  # id, split, the judge's prediction, suggested, suspicion, suspect
    logits: np.ndarray  # of the dataset's classes
    features: np.ndarray

    @classmethod
    def read(cls, folder: Path | None) -> "Judged | None":
        """None where there is no judge, or it had no images to be fitted on."""
        if not folder or not (folder / "table.parquet").exists():
            return None
        arrays = (np.load(folder / f"{name}.npy", mmap_mode="r") for name in cls._fields[1:])
        return cls(pd.read_parquet(folder / "table.parquet"), *arrays)

    def write(self, folder: Path) -> None:
        self.table.to_parquet(folder / "table.parquet")
        for name in self._fields[1:]:
            np.save(folder / f"{name}.npy", getattr(self, name))

    def chance_of(self, answers: np.ndarray) -> np.ndarray:
        """That each answer is right. One that is none of the dataset's classes never is."""
        chances = np.pad(softmax(self.logits, 1), [(0, 0), (0, 1)])
        return chances[np.arange(len(answers)), answers.clip(max=self.logits.shape[1])]


def judge_predictions(job: jobs.JudgePredictions, context: Context) -> None:
    rows, judged = real_rows(Dataset.load(job.data)), Judged.read(job.judged)
    rows = rows[["id", "label", "split"]].assign(
        prediction=judged.table["prediction"] if judged else 0
    )
    rows[(rows["split"] == "test") & bool(judged)].to_parquet(context.draft)

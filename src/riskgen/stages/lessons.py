"""What one arm of retraining is taught: real images, their soft labels, and images made for it."""

from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import softmax

from riskgen.data.dataset import NO_LABEL, UNLABELLED, Dataset
from riskgen.errors import UserError
from riskgen.stages.classifiers import training_rows
from riskgen.stages.judged import Judged
from riskgen.study import jobs
from riskgen.study.training import Training


def training_data(
    job: jobs.Retrain, data: Dataset, recipe: Training
) -> tuple[pd.DataFrame, np.ndarray | None]:
    """Return the real images to train on, and their soft labels if the judge has a say in any."""
    judged, rows = Judged.read(job.judged), training_rows(job.base, data, recipe)
    if job.unlabelled:
        rows = with_unlabelled(rows, data, judged)
    if judged and (recipe.judges_share or UNLABELLED in set(rows["split"])):
        return rows, soft_labels(rows, judged, recipe.judges_share)
    return rows, None


def with_unlabelled(rows: pd.DataFrame, data: Dataset, judged: Judged | None) -> pd.DataFrame:
    """The training rows, then the unlabelled images under the user's labels or else the judge's.

    One in which the judge sees none of the classes is left out.
    """
    more = data.unlabelled[data.unlabelled["split"] == UNLABELLED]
    if more.empty:
        return rows
    if judged:
        seen = judged.table[judged.table["split"] == UNLABELLED].set_index("id")
        guessed = more["id"].map(seen["prediction"]).fillna(NO_LABEL)
        more = more.assign(
            label=more["label"].where(more["label"] != NO_LABEL, guessed.astype(int))
        )
    more = more[more["label"].isin(data.card.labels)]
    domains = np.resize(rows["domain"].unique(), len(more))
    return pd.concat([rows, more.assign(domain=domains)], ignore_index=True)


def soft_labels(rows: pd.DataFrame, judged: Judged, judges_share: float) -> np.ndarray:
    """A row of chances an image: the judge's alone where nobody gave a label, and the user's
    alone where they reviewed it.
    """
    keys = pd.MultiIndex.from_frame(judged.table[["split", "id"]])
    places = keys.get_indexer(pd.MultiIndex.from_frame(rows[["split", "id"]]))
    share = np.where(rows["split"] == UNLABELLED, 1.0, judges_share)
    share[rows["reviewed"].to_numpy() | (places < 0)] = 0
    chances = share[:, None] * softmax(judged.logits[places], 1)
    chances[np.arange(len(rows)), rows["label"]] += 1 - share
    return chances.astype(np.float32)


def added_images(job: jobs.Retrain, data: Dataset) -> pd.DataFrame:
    if job.added:
        return pd.concat(map(_made, job.added))
    rows = data.rows("spare train", limit=job.real)
    if len(rows) < job.real:
        raise UserError(
            f"`retrain.real` asks for {job.real} more real images, and the dataset's `limit.train` "
            f"leaves {len(rows)} unused."
        )
    return rows


def _made(additions: jobs.Additions) -> pd.DataFrame:
    """As many as the arm with the fewest has, so that all arms that have any add equally many."""
    offered = [_candidates(*offer, additions.keep) for offer in additions.offers]
    count = min((len(rows) for rows in offered if len(rows)), default=0)
    return offered[additions.arm][:count][: additions.most]


def _candidates(measures: Path, target: str, keep: str) -> pd.DataFrame:
    """Lasting failures, other errors, then the rest. Within each, categories take turns."""
    rows = pd.read_parquet(measures / "records.parquet")
    rows = rows[rows["classifier"] == target]
    if keep == "lasting":
        rows = rows[rows["lasting"].fillna(False)]
    if keep != "all":
        rows = rows[rows["kept"].fillna(False) & (rows["copy_of"] == "")]
    rows = rows.assign(right=rows["prediction"] == rows["label"], fleeting=~rows["stays_wrong"])
    return rows.sort_values(["right", "fleeting", "position", "label"])[["file", "label", "sha256"]]

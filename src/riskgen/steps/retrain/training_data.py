"""The training data of one arm: real images, their soft labels, and images made for it."""

from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import softmax

from riskgen.data.dataset import UNLABELLED, Dataset
from riskgen.errors import UserError
from riskgen.evaluation.judge_record import record_by_class
from riskgen.steps import jobs
from riskgen.steps.models.classifiers import training_rows
from riskgen.steps.real.judged import Judged
from riskgen.study.training import Training


def training_data(
    job: jobs.Retrain, data: Dataset, recipe: Training
) -> tuple[pd.DataFrame, np.ndarray | None]:
    """Return the real images to train on, and their soft labels if the judge has a say in any."""
    judged, rows = Judged.read(job.judged), training_rows(job.base, data, recipe)
    diagnosis = pd.read_parquet(job.diagnosis) if job.diagnosis else None
    if job.unlabelled:
        rows = with_unlabelled(rows, data, diagnosis)
    has_say = recipe.judges_share or UNLABELLED in set(rows["split"])
    if judged and diagnosis is not None and has_say:
        return rows, soft_labels(rows, diagnosis, judged, recipe.judges_share, data.card.labels)
    return rows, None


def with_unlabelled(
    rows: pd.DataFrame, data: Dataset, diagnosis: pd.DataFrame | None
) -> pd.DataFrame:
    """Add the unlabelled images that have the user's label, or else a reliable pseudo-label."""
    more = data.unlabelled[data.unlabelled["split"] == UNLABELLED]
    if diagnosis is not None:
        reliable = diagnosis[diagnosis["soft_label"].notna()].set_index("id")["suggested"]
        more = more.assign(label=more["id"].map(reliable).fillna(more["label"]).astype(int))
    more = more[more["label"].isin(data.card.labels)]
    if more.empty:
        return rows
    domains = np.resize(rows["domain"].unique(), len(more))
    return pd.concat([rows, more.assign(domain=domains)], ignore_index=True)


def soft_labels(
    rows: pd.DataFrame,
    diagnosis: pd.DataFrame,
    judged: Judged,
    judges_share: float,
    classes: list[int],
) -> np.ndarray:
    """Return each image's class probabilities to train on.

    The judge has its share in a label only where it is trusted with that class, and the user has
    not reviewed the image. An image that nobody labelled has its pseudo-label.
    """
    keys = pd.MultiIndex.from_frame(diagnosis[["split", "id"]])
    places = keys.get_indexer(pd.MultiIndex.from_frame(rows[["split", "id"]]))
    record = record_by_class(diagnosis)
    shared = rows["label"].isin(record.index[record["trusted"]]) & ~rows["reviewed"] & (places >= 0)
    share = judges_share * shared.to_numpy()
    probabilities = share[:, None] * softmax(judged.logits[places], 1)
    probabilities[np.arange(len(rows)), rows["label"]] += 1 - share
    guessed = ((rows["split"] == UNLABELLED) & ~rows["reviewed"]).to_numpy()
    if guessed.any():
        pseudo_labels = diagnosis["soft_label"].iloc[places[guessed]]
        probabilities[np.ix_(np.flatnonzero(guessed), np.array(classes))] = np.stack(
            pseudo_labels.tolist()
        )
    return probabilities.astype(np.float32)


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

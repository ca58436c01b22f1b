"""The training data of one arm: the real images and their soft labels."""

import numpy as np
import pandas as pd
from scipy.special import softmax

from riskgen.data.dataset import UNLABELLED, Dataset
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

"""Labels the images that were made for training, with the judge's probabilities where it can."""

import numpy as np
import pandas as pd
import torch
from scipy.special import softmax

from riskgen.data.dataset import Dataset
from riskgen.data.loader import Images
from riskgen.evaluation.judge_record import record_by_class
from riskgen.models.classifier import over_images
from riskgen.steps import jobs
from riskgen.steps.context import Context
from riskgen.steps.generate.shard_models import if_fitted
from riskgen.steps.generate.shards import verified_manifest
from riskgen.steps.real.judged import JUDGE_FITTED_ON


@torch.no_grad()
def label_images(job: jobs.LabelImages, context: Context) -> None:
    data, hardware = Dataset.load(job.data), context.hardware
    rows = pd.concat(map(verified_manifest, job.manifests), ignore_index=True)
    rows = rows[["file", "sha256", "label", "position"]]
    if judge := if_fitted(job.judge, hardware):
        images = Images(rows)
        size = max(images[[0]].shape[1:3], judge.working_size)
        logits = over_images(judge, images, size, hardware)
        rows = judged_labels(rows, logits, data, _weak_classes(job, data))
    # Any first part of the rows then has the classes in the proportions of the whole.
    turn = (rows["position"] + 0.5) / rows.groupby("label")["position"].transform("max").add(1)
    rows.iloc[np.argsort(turn, kind="stable")].to_parquet(context.draft, index=False)


def judged_labels(
    rows: pd.DataFrame, logits: np.ndarray, data: Dataset, weak: list[int]
) -> pd.DataFrame:
    """Add each image's `soft_label`, and drop those in which the judge sees none of the classes.

    In a `weak` class the judge has only a veto: an image keeps the class that it was made for.
    """
    labels, width = data.card.labels, len(data.card.classes)
    # The judge leans toward the classes that it saw most of, which says nothing of a made image.
    seen = np.bincount(data.rows(*JUDGE_FITTED_ON)["label"], minlength=width)[labels] + 1
    probabilities = np.zeros((len(rows), width), np.float32)
    probabilities[:, labels] = softmax(logits[:, labels] - np.log(seen), 1)
    answers, intended = probabilities.argmax(1), rows["label"].to_numpy()
    doubted = np.isin(intended, weak) | np.isin(answers, weak)
    probabilities[doubted] = intended[doubted, None] == np.arange(width)
    kept = np.isin(logits.argmax(1), labels) & (~doubted | (answers == intended))
    return rows.assign(soft_label=list(probabilities))[kept]


def _weak_classes(job: jobs.LabelImages, data: Dataset) -> list[int]:
    """List the classes in which the judge is worse than the target, or was never compared."""
    judged = pd.read_parquet(job.judged).rename(columns={"prediction": "judge_prediction"})
    both = judged.merge(pd.read_parquet(job.predictions), on=["id", "label", "split"])
    both = both.merge(data.rows("test")[["id", "unit"]], on="id")
    record = record_by_class(both.assign(held_out=True, joint_prediction=both["prediction"]))
    return sorted(set(data.card.labels) - set(record.index[~record["worse"]]))

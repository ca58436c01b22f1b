"""Conditions in retraining: how far each may go, and a classifier's test under them."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
import torch

from riskgen.data.dataset import Dataset, Images
from riskgen.methods.conditions import under
from riskgen.models.classifier import Classifier, predicted
from riskgen.runtime.devices import Hardware, in_batches
from riskgen.runtime.tensors import to_tensor
from riskgen.study import jobs
from riskgen.study.conditions import shown_name

TEST_IMAGES, CONDITIONS_AN_IMAGE, TEST_SEVERITY = 1000, 2, 3


def surviving_severities(swept: jobs.Swept) -> dict[str, int]:
    """For each condition that the label survives at all, the harshest severity that it does."""
    spoilt = pd.read_parquet(swept.folder / "survival.parquet").query("not survives")
    first = spoilt.groupby("condition")["severity"].min()
    limits = {
        name: int(first.get(shown_name(name), swept.settings.severity + 1)) - 1
        for name in swept.settings.names
    }
    return {name: limit for name, limit in limits.items() if limit}


@torch.no_grad()
def answers_under(
    classifier: Classifier, data: Dataset, severities: dict[str, int], hardware: Hardware
) -> pd.DataFrame:
    """Each test image under two conditions, which are the same for every classifier."""
    names, rows = list(severities), data.rows("test", limit=TEST_IMAGES)
    repeats = min(CONDITIONS_AN_IMAGE, len(names))
    # In turns within each class, so that no condition meets only some of the classes.
    rows = rows.sort_values("label", kind="stable")
    rows = rows.loc[rows.index.repeat(repeats)].reset_index(drop=True)
    rows["name"] = np.resize(names, len(rows))
    images = Images(rows, classifier.view, cache=True)

    def work(at: Sequence[int]) -> list[int]:
        clean, own = to_tensor(images[at], hardware.device).split(1), rows.iloc[list(at)]
        altered = [
            under(image, name, min(TEST_SEVERITY, severities[name]), [int(digest, 16)])
            for image, name, digest in zip(clean, own["name"], own["digest"], strict=True)
        ]
        return predicted(classifier(torch.cat(altered))).tolist()

    parts = in_batches(range(len(rows)), hardware.batch_size(classifier.working_size), work)
    rows["prediction"] = [answer for part in parts for answer in part]
    return rows[["id", "label", "prediction"]].assign(
        condition=rows["name"].map(shown_name), right=rows["prediction"] == rows["label"]
    )

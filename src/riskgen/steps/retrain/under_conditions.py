"""Tests a classifier under the conditions that retraining may use."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
import torch

from riskgen.data.dataset import NO_LABEL, Dataset
from riskgen.methods.conditions import under
from riskgen.models.classifier import Classifier, predicted
from riskgen.runtime.devices import Hardware, in_batches
from riskgen.runtime.tensors import to_tensor
from riskgen.steps.attack.sources import source_images
from riskgen.study.conditions import shown_name
from riskgen.study.image_limits import CONDITIONS_AN_IMAGE, IMAGES_UNDER_CONDITIONS

TEST_SEVERITY = 3


@torch.no_grad()
def answers_under(
    classifier: Classifier, data: Dataset, severities: dict[str, int], hardware: Hardware
) -> pd.DataFrame:
    """Classify each test image under two conditions, which are the same for every classifier."""
    names, rows = list(severities), data.rows("test").query("not related")[:IMAGES_UNDER_CONDITIONS]
    repeats = min(CONDITIONS_AN_IMAGE, len(names))
    # In turns within each class, so that no condition meets only some of the classes.
    rows = rows.sort_values("label", kind="stable")
    rows = rows.loc[rows.index.repeat(repeats)].reset_index(drop=True)
    rows["name"] = np.resize(names, len(rows))
    size = hardware.batch_size(classifier.working_size)

    def answers(name: str, own: pd.DataFrame) -> list[int]:
        images = source_images(own, data.card, classifier.view)
        seeds = [int(digest, 16) for digest in own["digest"]]

        def work(at: Sequence[int]) -> list[int]:
            clean, severity = to_tensor(images[at], hardware.device), severities[name]
            altered = under(clean, name, min(TEST_SEVERITY, severity), [seeds[i] for i in at])
            return predicted(classifier(altered)).tolist()

        return [answer for part in in_batches(range(len(own)), size, work) for answer in part]

    rows["prediction"] = NO_LABEL
    for name, own in rows.groupby("name"):
        rows.loc[own.index, "prediction"] = answers(str(name), own)
    return rows[["id", "unit", "label", "prediction"]].assign(
        condition=rows["name"].map(shown_name), right=rows["prediction"] == rows["label"]
    )

"""Shares out the images that are made for training, so that rare and weak classes get most."""

import numpy as np
import pandas as pd

from riskgen.data.dataset import Dataset

# A class's error rate counts this many more images at the overall rate, lest a few sway it.
PRIOR_IMAGES = 5
MOST_FAVOURED = 4  # times the need of the median class


def images_by_need(total: int, data: Dataset, predictions: pd.DataFrame) -> dict[int, int]:
    """Give each class its number of images, at least one. No test image has a say."""
    labels, rows = data.card.labels, data.validation()
    wrong = rows["id"].map(predictions.set_index("id")["prediction"]) != rows["label"]
    tried = wrong.groupby(rows["label"]).agg(["sum", "size"]).reindex(labels, fill_value=0)
    overall = (wrong.sum() + 1) / (len(wrong) + 2)
    errors = (tried["sum"] + PRIOR_IMAGES * overall) / (tried["size"] + PRIOR_IMAGES)
    trained_on = data.rows("train")["label"].value_counts().reindex(labels, fill_value=0)
    need = (errors + overall) / np.sqrt(trained_on + 1)
    need = need.clip(upper=MOST_FAVOURED * need.median())
    ends = np.rint(max(0, total - len(labels)) * need.cumsum() / need.sum()).astype(int)
    return dict(zip(labels, (1 + np.diff(ends, prepend=0)).tolist(), strict=True))

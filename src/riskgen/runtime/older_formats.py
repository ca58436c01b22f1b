"""How results folders of earlier releases differ from today's, and so how they are read.

Nothing is rewritten: a folder may be read-only, and its files' paths stand in users' tables.
"""

from pathlib import Path
from typing import Any

import pandas as pd

from riskgen.study.method_settings import MethodSettings

# The folders that format 1 had, and their rules.
FORMER_FOLDERS = {"work/screened": "screen", "work/error-predictors": "fit_error_predictor"}
# What releases that kept no record wrote into the folders of models, runs and exports.
FORMER_NAMES = {
    *("card.json", "model.safetensors", "names.npy", "metadata.csv"),
    *("answers.parquet", "accuracy.csv", "added.csv", "conditions.parquet"),
}


def with_later_columns(index: pd.DataFrame) -> pd.DataFrame:
    """Fill in the columns of a dataset's index that formats 1 and 2 did not have."""
    later: dict[str, Any] = {"sha256": "", "group": "", "unit": index["digest"], "white": 65535}
    later |= {"given_label": index["label"], "reviewed": False, "related": False}
    return index.assign(**{name: value for name, value in later.items() if name not in index})


def former_image_name(sample_id: str) -> str:
    """Format 1 put no key into an image's name, and did not record the name."""
    return f"{sample_id}.png"


def former_shelf(journal: Path) -> Path:
    """Format 1 kept the pages of all shards together."""
    return journal


def former_identity(settings: MethodSettings) -> dict[str, Any]:
    """Format 1 keyed an image only by the settings that were not defaults."""
    return settings.changes

"""Orders images so that a small sample of them is a fair one."""

import numpy as np
import pandas as pd


def in_turns(rows: pd.DataFrame) -> pd.DataFrame:
    """Let the classes take turns, and within each class its units, so that any prefix is even."""
    rows = rows.iloc[np.argsort(rows.groupby(["label", "unit"]).cumcount(), kind="stable")]
    order = np.argsort(rows.groupby("label").cumcount(), kind="stable")
    return rows.iloc[order].reset_index(drop=True)

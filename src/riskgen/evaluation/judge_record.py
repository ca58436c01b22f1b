"""Compares the judge with the model, class by class, on images that neither has learnt from."""

import numpy as np
import pandas as pd

LEAST_RECALL = 0.8
ANSWERS = {"model": "prediction", "judge": "judge_prediction", "together": "joint_prediction"}


def held_out_hits(diagnosis: pd.DataFrame) -> pd.DataFrame:
    """Return each held-out image's `label` and `unit`, and which of `ANSWERS` are right."""
    rows = diagnosis[diagnosis["held_out"]]
    hits = {name: rows[column] == rows["label"] for name, column in ANSWERS.items()}
    return rows[["label", "unit"]].assign(**hits)


def record_by_class(diagnosis: pd.DataFrame) -> pd.DataFrame:
    """Say for each label whether the judge is `worse` than the model, and if it is `trusted`."""
    hits = held_out_hits(diagnosis)
    lead = hits["model"].astype(int) - hits["judge"]
    by_unit = lead.groupby([hits["label"], hits["unit"]]).sum()
    # By more than one standard error: to distrust a good judge costs less than the reverse.
    worse = by_unit.groupby("label").sum() > np.sqrt((by_unit**2).groupby("label").sum())
    recall = hits.groupby("label")["judge"].mean()
    return pd.DataFrame({"worse": worse, "trusted": ~worse & (recall >= LEAST_RECALL)})

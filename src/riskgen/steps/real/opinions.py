"""Works out what the judge and one classifier together say of each real image."""

import numpy as np
import pandas as pd

from riskgen.data.dataset import NO_LABEL, REJECTED, UNLABELLED
from riskgen.evaluation.pseudo_labels import pseudo_labels
from riskgen.evaluation.ridge import DIMENSIONS, Ridge, principal_part
from riskgen.evaluation.suspects import Evidence, suspicions
from riskgen.steps.real.judged import JUDGE_FITTED_ON, Judged

# The columns that `with_opinions` adds, as they are without a judge.
NO_OPINION = {
    **dict.fromkeys(["suggested", "judge_prediction", "joint_prediction"], NO_LABEL),
    **dict.fromkeys(["suspect", "stranger", "held_out"], False),
    **dict.fromkeys(["suspicion", "error_chance"], np.nan),
    "soft_label": None,  # over the study's classes, where an unlabelled image may be trained on
}


def with_opinions(
    rows: pd.DataFrame, logits: np.ndarray, judged: Judged | None, classes: list[int]
) -> pd.DataFrame:
    """Add the columns of `NO_OPINION` to `real_rows`, given the classifier's answers on them."""
    rows = rows.assign(**NO_OPINION)
    waiting = (rows["split"] == UNLABELLED) & ~rows["reviewed"]
    if not judged:
        return rows.assign(error_chance=(1 - rows["confidence"]).where(waiting))
    seen = rows["unit"][rows["split"].isin(JUDGE_FITTED_ON)]
    rows = rows.assign(
        stranger=judged.table["stranger"] & waiting,
        judge_prediction=judged.table["prediction"],
        held_out=(rows["split"] == "test") & ~rows["related"] & ~rows["unit"].isin(seen),
    )
    names, logits = np.array(classes), logits[:, classes]
    labels = pd.Index(classes).get_indexer(pd.Index(rows["label"]))
    _check_labels(rows, labels, logits, judged, names)
    _label_together(rows, labels, logits, judged, names)
    rows["error_chance"] = rows["error_chance"].where(waiting)
    return rows


def _check_labels(
    rows: pd.DataFrame, labels: np.ndarray, logits: np.ndarray, judged: Judged, names: np.ndarray
) -> None:
    split, units = rows["split"], rows["unit"]
    unseen = ~rows["related"] & ~units.isin(units[split == "train"])
    own = (~split.isin([UNLABELLED, REJECTED]) & judged.table["features_held_out"]).to_numpy()
    evidence = Evidence(labels[own], units[own].to_numpy(), logits[own], unseen[own].to_numpy())
    if judged.has_frozen_features:
        found = suspicions(evidence, features=judged.features[own])
    else:
        found = suspicions(evidence, logits=judged.logits[np.ix_(own, names)])
    found["suggested"] = np.append(names, NO_LABEL)[found["suggested"]]
    rows.loc[own, found.columns] = found.set_axis(rows.index[own])
    rows["suspect"] &= ~rows["reviewed"]


def _label_together(
    rows: pd.DataFrame, labels: np.ndarray, logits: np.ndarray, judged: Judged, names: np.ndarray
) -> None:
    unlabelled = (rows["split"] == UNLABELLED) & ~rows["stranger"]
    asked = (unlabelled | rows["held_out"]).to_numpy()
    if not asked.any():
        return
    sources = [judged.logits[np.ix_(asked, names)], logits[asked]]
    fitted = rows["split"].isin(JUDGE_FITTED_ON).to_numpy()
    if judged.has_frozen_features and fitted.any():
        # The judge's own last layer learnt to ignore grain, and with it the finest detail.
        points = principal_part(judged.features, max(DIMENSIONS, len(names)))
        targets = np.eye(len(names))[labels[fitted]]
        sources.append(Ridge(points[fitted]).logits(targets, points[asked]))
    found = pseudo_labels(sources, labels[asked], rows["held_out"].to_numpy()[asked])

    # An answer that is none of the study's classes is never right.
    answers = pd.Index(names).get_indexer(pd.Index(rows["prediction"][asked]))
    right = found.probabilities[np.arange(len(answers)), answers] * (answers >= 0)
    rows.loc[asked, "error_chance"] = 1 - right
    rows.loc[asked, "joint_prediction"] = names[found.labels]
    rows["suggested"] = rows["suggested"].mask(unlabelled, rows["joint_prediction"])
    used = found.reliable & (unlabelled & ~rows["reviewed"]).to_numpy()[asked]
    soft = list(found.probabilities[used].astype(np.float32))
    rows["soft_label"] = pd.Series(soft, rows.index[asked][used], object)

"""How likely each label is wrong, from fits that never saw that image."""

import numpy as np
import pandas as pd

FOLDS, LEAST_A_CLASS = 10, 5
DIMENSIONS, MOST_FOR_AXES = 128, 10_000
# The first fit is too stiff to learn wrong labels. The second leaves out those that it doubts.
STIFF, SUPPLE, DOUBTED = 1.0, 10.0, 0.15
# A label is worth a look when another class is this many times as likely.
SUSPECT_ODDS = 5


def principal_part(features: np.ndarray, dimensions: int = DIMENSIONS) -> np.ndarray:
    """Standardised features along their main axes, at a mean length of 1. It uses no label."""
    from sklearn.decomposition import PCA
    from sklearn.preprocessing import StandardScaler

    scaled = StandardScaler().fit_transform(features.astype(np.float32))
    sample = scaled[:: -(-len(scaled) // MOST_FOR_AXES)]
    reduced = PCA(min(dimensions, *sample.shape), random_state=0).fit(sample).transform(scaled)
    return reduced / max(np.linalg.norm(reduced, axis=1).mean(), 1e-9)


def held_out_chances(
    features: np.ndarray, labels: np.ndarray, groups: np.ndarray, classes: int
) -> np.ndarray:
    """Each image's chance of each class, from a fit without its group.

    It is NaN for an image of a class with too few others to learn from.
    """
    from sklearn.linear_model import LogisticRegression
    from sklearn.model_selection import GroupKFold

    chances = np.full((len(labels), classes), np.nan)
    enough = pd.Series(groups).groupby(labels).transform("nunique").to_numpy() >= LEAST_A_CLASS
    if len(set(labels[enough])) < 2:
        return chances
    usable = np.flatnonzero(enough)
    points = principal_part(features, max(DIMENSIONS, len(set(labels))))

    def fitted(rows: np.ndarray, suppleness: float) -> LogisticRegression:
        model = LogisticRegression(C=suppleness, class_weight="balanced", max_iter=300)
        return model.fit(points[rows], labels[rows])

    folds = GroupKFold(min(FOLDS, len(set(groups[usable]))))
    for seen, unseen in folds.split(usable, groups=groups[usable]):
        seen, unseen = usable[seen], usable[unseen]
        first = fitted(seen, STIFF)
        given = first.predict_proba(points[seen])
        own = given[np.arange(len(seen)), first.classes_.searchsorted(labels[seen])]
        second = fitted(seen[own >= DOUBTED * given.max(1)], SUPPLE)
        chances[unseen] = 0
        chances[np.ix_(unseen, second.classes_)] = second.predict_proba(points[unseen])
    return chances


def suspicions(chances: np.ndarray, labels: np.ndarray) -> pd.DataFrame:
    """For each image the `suggested` class, its label's `suspicion`, and if it is a `suspect`."""
    known = ~np.isnan(chances).any(1)
    own = np.where(labels >= 0, chances[np.arange(len(labels)), labels], np.nan)
    return pd.DataFrame(
        {
            "suggested": np.where(known, np.nan_to_num(chances).argmax(1), -1),
            "suspicion": 1 - own,
            "suspect": chances.max(1) > SUSPECT_ODDS * own,
        }
    )

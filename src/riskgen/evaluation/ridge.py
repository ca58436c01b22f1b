"""Ridge regression from image features to classes, with held-out scores in closed form."""

import numpy as np
import pandas as pd

DIMENSIONS, MOST_FOR_AXES = 256, 10_000
PENALTY = 2.0
# A score this close to zero no longer tells one small probability from another.
SCORE_NOISE = 0.2


def principal_part(features: np.ndarray, dimensions: int = DIMENSIONS) -> np.ndarray:
    """Return standardised features along their main axes, at a mean length of 1."""
    from sklearn.decomposition import PCA
    from sklearn.preprocessing import StandardScaler

    scaled = StandardScaler().fit_transform(features.astype(np.float32))
    sample = scaled[:: -(-len(scaled) // MOST_FOR_AXES)]
    reduced = PCA(min(dimensions, *sample.shape), random_state=0).fit(sample).transform(scaled)
    return reduced / max(np.linalg.norm(reduced, axis=1).mean(), 1e-9)


class Ridge:
    """This is a ridge fit on some points, whose targets are a row of class probabilities each."""

    def __init__(self, points: np.ndarray) -> None:
        points = _with_intercept(points)
        gram = points.T @ points + PENALTY * np.eye(points.shape[1])
        self._whitening = np.linalg.inv(np.linalg.cholesky(gram)).T
        self._points = points @ self._whitening

    def logits(self, targets: np.ndarray, others: np.ndarray) -> np.ndarray:
        """Return the logits of points that are not in the fit."""
        return _as_logits(_with_intercept(others) @ (self._whitening @ (self._points.T @ targets)))

    def held_out_logits(self, targets: np.ndarray, folds: np.ndarray) -> np.ndarray:
        """Return each point's logits from a fit without the points of its fold."""
        points = self._points
        residuals = targets - points @ (points.T @ targets)
        errors = residuals / (1 - np.square(points).sum(1, keepdims=True))
        for rows in pd.Series(folds).groupby(folds).indices.values():
            if len(rows) > 1:
                errors[rows] = _left_out_errors(points[rows], residuals[rows])
        return _as_logits(targets - errors)


def _left_out_errors(points: np.ndarray, residuals: np.ndarray) -> np.ndarray:
    """Solve (I - PP') e = r, by Woodbury's identity where that makes the system smaller."""
    count, width = points.shape
    if count <= width:
        return np.linalg.solve(np.eye(count) - points @ points.T, residuals)
    inner = np.linalg.solve(np.eye(width) - points.T @ points, points.T @ residuals)
    return residuals + points @ inner


def _with_intercept(points: np.ndarray) -> np.ndarray:
    return np.pad(points.astype(float), [(0, 0), (0, 1)], constant_values=1)


def _as_logits(scores: np.ndarray) -> np.ndarray:
    """Turn ridge scores into logits.

    Scores estimate probabilities, but can be negative. They are kept above zero smoothly.
    """
    softplus = np.logaddexp(0, scores / SCORE_NOISE)
    return np.log(softplus.clip(min=1e-12)).astype(np.float32)

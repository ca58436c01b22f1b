"""Distances between two sets of features, and within one."""

import numpy as np

KERNEL_BLOCK = 2048


def frechet_distance(first: np.ndarray, second: np.ndarray) -> float:
    """Return the Fréchet distance between two sets of features.

    It is clean-fid's value without its matrix square root, which fails on few images or SciPy 1.18.

    If each covariance is R'R, the trace of that root is the sum of the singular values of R1 R2'.
    """
    first, second = first.astype(np.float64), second.astype(np.float64)
    a, b = _covariance_root(first), _covariance_root(second)
    gap = np.square(first.mean(0) - second.mean(0)).sum()
    product = a @ b.T if len(a) <= len(b) else b @ a.T
    # Its singular values, without the cost of an SVD.
    overlap = np.sqrt(np.linalg.eigvalsh(product @ product.T).clip(0)).sum()
    return max(0.0, float(gap + np.square(a).sum() + np.square(b).sum() - 2 * overlap))


def _covariance_root(features: np.ndarray) -> np.ndarray:
    centred = (features - features.mean(0)) / np.sqrt(len(features) - 1)
    if len(centred) <= centred.shape[1]:
        return centred
    variances, axes = np.linalg.eigh(centred.T @ centred)
    return np.sqrt(variances.clip(0))[:, None] * axes.T


def kernel_distance(first: np.ndarray, second: np.ndarray) -> float:
    """Return KID's unbiased estimate, from blocks in a fixed order rather than random subsets."""
    blocks = max(1, min(len(first), len(second)) // KERNEL_BLOCK)
    pairs = zip(
        *([x[i::blocks][: 4 * KERNEL_BLOCK] for i in range(blocks)] for x in (first, second)),
        strict=True,
    )
    return float(
        np.mean([_squared_mmd(a.astype(np.float64), b.astype(np.float64)) for a, b in pairs])
    )


def _squared_mmd(first: np.ndarray, second: np.ndarray) -> float:
    def kernel(a: np.ndarray, b: np.ndarray) -> np.ndarray:
        base = a @ b.T / a.shape[1] + 1
        return base * base * base  # NumPy's general power is far slower

    def within(x: np.ndarray) -> float:
        values = kernel(x, x)
        return float(values.sum() - values.trace()) / (len(x) * (len(x) - 1))

    return within(first) + within(second) - 2 * float(kernel(first, second).mean())


def real_floor(
    real: np.ndarray, sizes: tuple[int, int], seed: int
) -> tuple[float, tuple[int, int]] | None:
    """Return the Fréchet distance between two disjoint real samples, and their sizes.

    These are as near to `sizes` as the real images allow.
    """
    shrink = min(1.0, len(real) / sum(sizes))
    first, second = (int(size * shrink) for size in sizes)
    if min(first, second) < 2:
        return None
    shuffled = np.random.default_rng(seed).permutation(real)
    return frechet_distance(shuffled[:first], shuffled[first : first + second]), (first, second)


def spread(features: np.ndarray, labels: np.ndarray) -> float | None:
    """Return the RMS distance of features from their own category's mean.

    It is None unless some category has two images.
    """
    order = np.argsort(labels, kind="stable")
    groups = np.split(order, np.flatnonzero(np.diff(labels[order])) + 1)
    variances = [features[each].var(0, ddof=1).sum() for each in groups if len(each) > 1]
    return float(np.sqrt(np.mean(variances))) if variances else None

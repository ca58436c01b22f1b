"""Finds the few images that each image could be a twin of, without comparing every pair."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from scipy.ndimage import map_coordinates

from riskgen.data.thumbnails import SIDE

NEIGHBOURS = 8
# A pool of more images than this is cut into cells, in two ways, and searched cell by cell.
WHOLE, CELL, CUTS, BLOCK = 8192, 1024, 2, 1024
RINGS, ANGLES, HARMONICS = (1.5, 3.0, 4.5), 16, 4
COLOUR_STEPS = 4


def described(thumbnails: np.ndarray, places: np.ndarray) -> list[np.ndarray]:
    """Describe each thumbnail in three ways: for frames, for turned copies and for crops."""
    blocks = (
        thumbnails[places[start : start + BLOCK]].reshape(-1, SIDE, SIDE, 3).astype(np.float32)
        for start in range(0, len(places), BLOCK)
    )
    rings = _ring_weights()
    parts = [(_layout(each), _rings(each, rings), _colours(each)) for each in blocks]
    return [np.concatenate(kind, dtype=np.float16) for kind in zip(*parts, strict=True)]


def _layout(small: np.ndarray) -> np.ndarray:
    """Describe where the picture is light and dark, whatever its exposure."""
    cells = small.reshape(-1, SIDE // 2, 2, SIDE // 2, 2, 3).mean((2, 4, 5)).reshape(len(small), -1)
    cells -= cells.mean(1, keepdims=True)
    return cells / (np.linalg.norm(cells, axis=1, keepdims=True) + 1)


def _ring_weights() -> np.ndarray:
    points = np.outer(RINGS, np.exp(2j * np.pi * np.arange(ANGLES) / ANGLES)).ravel()
    places = np.stack([points.real, points.imag]) + (SIDE - 1) / 2
    pixels = np.eye(SIDE * SIDE, dtype=np.float32).reshape(-1, SIDE, SIDE)
    return np.stack([map_coordinates(each, places, order=1) for each in pixels], 1)


def _rings(small: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Describe how colours vary in circles about the centre, which no turn or mirror changes."""
    around = weights @ small.reshape(len(small), -1, 3) / 255
    waves = np.fft.rfft(around.reshape(len(small), len(RINGS), ANGLES, 3), axis=2, norm="forward")
    return np.abs(waves[:, :, :HARMONICS]).reshape(len(small), -1)


def _colours(small: np.ndarray) -> np.ndarray:
    """Return a smooth histogram of brightness and two hues, which a crop changes little."""
    red, green, blue = np.moveaxis(small.reshape(len(small), -1, 3) / 255, 2, 0)
    axes = (red + green + blue) / 3, 0.5 + 2 * (red - blue), 0.5 + 2 * (2 * green - red - blue)
    steps, last = np.arange(COLOUR_STEPS, dtype=np.float32), COLOUR_STEPS - 1
    light, warm, leafy = (
        (1 - np.abs(each.clip(0, 1)[..., None] * last - steps)).clip(0) for each in axes
    )
    hues = (warm[..., None] * leafy[..., None, :]).reshape(len(small), SIDE * SIDE, -1)
    return np.sqrt(light.transpose(0, 2, 1) @ hues).reshape(len(small), -1) / SIDE


def nearest(vectors: np.ndarray, queries: np.ndarray, pool: np.ndarray) -> pd.DataFrame:
    """List each query's nearest rows of the pool, with the most promising pairs first.

    `turn` is 0 for a query's nearest. `doubt` is low where a pair is much nearer than the crowd.
    """
    found = np.full((CUTS, len(vectors), NEIGHBOURS), -1, np.int32)
    gaps = np.full(found.shape, np.inf, np.float32)
    # A network's features have too many dimensions for small cells to hold each one's nearest.
    most = WHOLE if len(pool) <= WHOLE or vectors.shape[1] > COLOUR_STEPS**3 else CELL
    for cut in range(1 if len(pool) <= most else CUTS):
        for asking, cell in _cells(vectors, queries, pool, most, np.random.default_rng(cut)):
            theirs, count = vectors[cell].astype(np.float32), min(NEIGHBOURS, len(cell))
            lengths = np.square(theirs).sum(1)
            for rows in np.array_split(asking, -(-len(asking) // BLOCK)):
                ours = vectors[rows].astype(np.float32)
                squares = -2 * ours @ theirs.T + lengths
                squares[rows[:, None] == cell] = np.inf
                near = squares.argpartition(count - 1, axis=1)[:, :count]
                squares = np.take_along_axis(squares, near, 1) + np.square(ours).sum(1)[:, None]
                found[cut, rows, :count], gaps[cut, rows, :count] = cell[near], squares.clip(0)
    return _ranked(queries, np.hstack([*found[:, queries]]), np.hstack([*gaps[:, queries]]) ** 0.5)


def _cells(
    vectors: np.ndarray, queries: np.ndarray, pool: np.ndarray, most: int, rng: np.random.Generator
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Halve the pool, and the queries with it, along directions in which it varies much."""
    if len(queries) and len(pool):
        if len(pool) <= most:
            yield queries, pool
            return
        sample = vectors[rng.choice(pool, 256)].astype(np.float32)
        direction = rng.standard_normal(256, np.float32) @ (sample - sample.mean(0))
        along = vectors[pool] @ direction
        order, half = along.argsort(), len(pool) // 2
        low = vectors[queries] @ direction < along[order[half]]
        yield from _cells(vectors, queries[low], pool[order[:half]], most, rng)
        yield from _cells(vectors, queries[~low], pool[order[half:]], most, rng)


def _ranked(queries: np.ndarray, found: np.ndarray, gaps: np.ndarray) -> pd.DataFrame:
    for column in range(NEIGHBOURS):  # both cuts may find the same neighbour
        gaps[:, NEIGHBOURS:][found[:, NEIGHBOURS:] == found[:, column, None]] = np.inf
    order = gaps.argsort(1, kind="stable")[:, :NEIGHBOURS]
    found, gaps = np.take_along_axis(found, order, 1), np.take_along_axis(gaps, order, 1)
    rows, turns = np.isfinite(gaps).nonzero()
    crowd = np.where(np.isfinite(gaps), gaps, 0).max(1)
    # The usual crowd counts too, since the frames of a still clip are each other's crowd.
    crowd += crowd.sum() / max(1, len(crowd)) / 4 + 1e-6
    pairs = {"first": queries[rows].astype(np.int32), "second": found[rows, turns]}
    pairs |= {"turn": turns.astype(np.int8), "doubt": gaps[rows, turns] / crowd[rows]}
    return pd.DataFrame(pairs).sort_values("doubt", kind="stable", ignore_index=True)

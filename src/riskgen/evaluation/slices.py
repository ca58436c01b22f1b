"""Groups of real images on which a classifier is clearly worse than on the rest of their class.

Each half of the images proposes groups, and only the other half can confirm them.
"""

from collections.abc import Callable, Iterator
from functools import reduce
from typing import NamedTuple

import numpy as np
import pandas as pd
from pydantic import BaseModel, TypeAdapter

# For the low end and the high end of each measure. `{}` is "images" or "images of CLASS".
WORDS = {
    "brightness": ("dark {}", "bright {}"),
    "contrast": ("low-contrast {}", "high-contrast {}"),
    "sharpness": ("blurred {}", "grainy or finely textured {}"),
    "saturation": ("colourless {}", "strongly coloured {}"),
    "warmth": ("bluish {}", "reddish {}"),
    "extent": ("{} with a small object or little detail", None),
    "resolution": ("low-resolution {}", "high-resolution {}"),
}
# Darkness and blur move the other measures too, so they win a close contest for the name.
CAUSES, HEAD_START = ("dark {}", "blurred {}"), 1.2
SHARES = (0.03, 0.05, 0.1, 0.15, 0.2, 0.25, 0.33)
RISKIEST_SHARE, OF_ONE_CLASS = 0.2, 0.85
# Of each half's proposals, so many are put to the test.
BY_MEASURE, BY_RISK = 5, 3
# The chance of reporting any group when errors fall at random within classes.
CHANCE = 0.01
LEAST_ERRORS, LEAST_RATIO, LEAST_EXCESS, MOST_OVERLAP = 3, 2.0, 2.5, 0.5


class Slice(BaseModel):
    name: str
    label: int | None  # None where it spans the classes
    members: list[str]  # ids of real images
    errors: int
    rest_errors: int  # among the other images of its class, or of all
    rest_images: int
    confirmed_errors: int  # among the members in the half that did not propose it
    confirmed_images: int


SLICES = TypeAdapter(list[Slice])


class Found(NamedTuple):
    words: str | None  # None where the error predictor found it, so that it has no name yet
    label: int | None
    members: np.ndarray  # masks over the rows
    scope: np.ndarray
    confirming: np.ndarray


def find_slices(
    rows: pd.DataFrame, risk: Callable[[np.ndarray], np.ndarray] | None = None
) -> list[Found]:
    """Find the groups of images on which the classifier is clearly worse.

    `rows` has `label`, `wrong`, `half` (true or false) and measures that `WORDS` names. An image
    that `repeats` another's patient or item confirms nothing.

    `risk(mask)` fits an error predictor on those rows, and scores all the others.
    """
    labels, wrong, half = (rows[key].to_numpy() for key in ("label", "wrong", "half"))
    if min(wrong[half].sum(), wrong[~half].sum()) < LEAST_ERRORS:
        return []
    proposed = [each for side in (half, ~half) for each in _by_measure(rows, side)]
    if risk:
        scores = np.zeros(len(rows))
        scores[~half], scores[half] = risk(half), risk(~half)
        place = pd.Series(-scores).groupby([labels, half]).rank(pct=True).to_numpy()
        for side in (half, ~half):
            for label in pd.Series(labels[side & wrong]).value_counts().index[:BY_RISK]:
                scope = labels == label
                proposed.append(Found(None, label, scope & (place <= RISKIEST_SHARE), scope, ~side))
    counted = ~np.asarray(rows.get("repeats", False))
    proposed = [each._replace(confirming=each.confirming & counted) for each in proposed]
    confirmed = [
        each for each in proposed if _p_value(each, labels, wrong) * len(proposed) < CHANCE
    ]

    return [_narrowed(each, labels, wrong) for each in _distinct(confirmed, rows, half | ~half)]


def _distinct(found: list[Found], rows: pd.DataFrame, seen: np.ndarray) -> list[Found]:
    """Order the groups from the clearest on the `seen` rows, and drop those that repeat.

    A group repeats if earlier ones have most of its errors.
    """
    labels, wrong = rows["label"].to_numpy()[seen], rows["wrong"].to_numpy()[seen]

    def order(each: Found) -> tuple[bool, float]:
        excess = _excess(each.members[seen], labels, wrong)
        return each.words is None, -excess * (HEAD_START if each.words in CAUSES else 1)

    kept, explained = [], np.zeros(len(labels), bool)
    for each in sorted(found, key=order):
        if explained[each.members[seen] & wrong].mean() <= MOST_OVERLAP:
            kept.append(each)
            explained |= each.members[seen]
    return kept


def described(found: Found, rows: pd.DataFrame, name: str) -> Slice:
    wrong, rest = rows["wrong"].to_numpy(), found.scope & ~found.members
    confirming = found.members & found.confirming
    return Slice(
        name=name,
        label=found.label,
        members=rows["id"][found.members].tolist(),
        errors=wrong[found.members].sum(),
        rest_errors=wrong[rest].sum(),
        rest_images=rest.sum(),
        confirmed_errors=wrong[confirming].sum(),
        confirmed_images=confirming.sum(),
    )


def _narrowed(found: Found, labels: np.ndarray, wrong: np.ndarray) -> Found:
    """Narrow a group across the classes to one class, if nearly all its errors are of that one."""
    errors = np.bincount(labels[found.members & wrong])
    scope = labels == errors.argmax()
    if errors.max() < OF_ONE_CLASS * errors.sum() or found.members[scope].all():
        return found
    return found._replace(label=int(errors.argmax()), members=found.members & scope, scope=scope)


def _by_measure(rows: pd.DataFrame, side: np.ndarray) -> list[Found]:
    labels, wrong = rows["label"].to_numpy(), rows["wrong"].to_numpy()
    errors = pd.Series(labels[side & wrong]).value_counts()
    ranked = []
    for label in [None, *errors.index[errors >= LEAST_ERRORS]]:
        scope = np.ones(len(rows), bool) if label is None else labels == label
        seen = np.flatnonzero(scope & side)
        for words, values in _ends(rows):
            limits = np.unique(np.quantile(values[seen], SHARES))
            excesses = [_excess(values[seen] <= each, labels[seen], wrong[seen]) for each in limits]
            if max(excesses) >= LEAST_EXCESS:
                members = scope & (values <= limits[np.argmax(excesses)])
                ranked.append(Found(words, label, members, scope, ~side))
        ranked = _distinct(ranked, rows, side)[:BY_MEASURE]
    return ranked


def _ends(rows: pd.DataFrame) -> Iterator[tuple[str, np.ndarray]]:
    """Yield the words for each end of each measure, and values that are low where they apply."""
    for measure, (low, high) in WORDS.items():
        if measure in rows:
            yield low, rows[measure].to_numpy(float)
        if measure in rows and high:
            yield high, -rows[measure].to_numpy(float)


def _excess(members: np.ndarray, labels: np.ndarray, wrong: np.ndarray) -> float:
    """Return by how many standard deviations the members' errors exceed their classes' rates."""
    images = np.bincount(labels).clip(1)
    share, rate = np.bincount(labels, members) / images, np.bincount(labels, wrong) / images
    variance = (images * share * (1 - share) * rate * (1 - rate)).sum()
    return (wrong[members].sum() - (images * share * rate).sum()) / max(variance, 1e-9) ** 0.5


def _p_value(found: Found, labels: np.ndarray, wrong: np.ndarray) -> float:
    """Return the p-value of the confirming members' errors, if errors fall at random in a class."""
    from scipy.stats import hypergeom

    seen = found.scope & found.confirming
    members, labels, wrong = found.members[seen], labels[seen], wrong[seen]
    errors = wrong[members].sum()
    if errors < LEAST_ERRORS or members.all():
        return 1.0
    if wrong[members].mean() < LEAST_RATIO * wrong[~members].mean():
        return 1.0
    counts = zip(
        *(np.bincount(labels, each).astype(int) for each in (None, wrong, members)), strict=True
    )
    shapes = [
        hypergeom.pmf(np.arange(min(failed, drawn) + 1), images, failed, drawn)
        for images, failed, drawn in counts
        if drawn
    ]
    return float(reduce(np.convolve, shapes)[errors:].sum())

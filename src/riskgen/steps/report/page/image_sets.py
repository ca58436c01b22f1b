"""Sets of images, and the selections from them that the page's figures count and link to.

scripts/filters.js applies the same filters, so a figure's link shows exactly what it counts.
"""

from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum
from typing import NamedTuple
from urllib.parse import urlencode

import numpy as np
import pandas as pd
from markupsafe import Markup

from riskgen.data.dataset import DatasetCard
from riskgen.steps.report.page.words import percent, say


class Need(float, Enum):
    """A need is a view's share of the page's room, where not all images fit."""

    FIRST = 8.0
    SOON = 2.0
    SPARE = 0.25


class View(NamedTuple):
    """A view holds some of a set's images, in the order in which they are shown."""

    title: str
    rows: np.ndarray
    need: Need = Need.SPARE
    about: str = ""


@dataclass(frozen=True)
class Selection:
    filters: dict[str, object]
    count: int

    @property
    def href(self) -> str:
        return "#images?" + urlencode(self.filters | {"of": self.count})

    def link(self, text: object = None) -> Markup:
        shown = f"{self.count:,}" if text is None else text
        return say('<a href="{}">{}</a>', self.href, shown) if self.count else say("{}", shown)

    def share_of(self, total: int) -> Markup:
        return self.link(percent(self.count / total))


@dataclass(eq=False)
class ImageSet:
    """An image set holds images for the page, and the views of them.

    `rows` has each image's `label` and `answer`, and may have `condition` and `severity`.

    `describe` gives the rest for some positions: columns that catalogue.py lists. It is asked only
    about the images that the page holds, since a study may have millions.
    """

    id: str
    title: str
    kind: str | None  # of its verdicts; None where a verdict would change nothing
    model: str
    names: list[str]  # of the model's answers; the dataset's classes come first
    data: DatasetCard
    rows: pd.DataFrame
    views: dict[str, View]
    describe: Callable[[np.ndarray], pd.DataFrame]

    def positions(self, view: str, **equal: object) -> np.ndarray:
        """Find the images of a view that have these values."""
        at = self.views[view].rows
        for column, value in equal.items():
            at = at[self.rows[column].to_numpy()[at] == value]
        return at

    def select(self, view: str, severity: int | None = None, **equal: object) -> Selection:
        """Select the images of a view that have these values, and at most this severity."""
        at = self.positions(view, **equal)
        filters = {"set": self.id, "view": view, **equal}
        if severity:
            at = at[self.rows["severity"].to_numpy()[at] <= severity]
            filters["severity"] = severity
        return Selection(filters, len(at))


def where(chosen: pd.Series, order: pd.Series | None = None) -> np.ndarray:
    """Return the positions that are True, from the highest in `order` if there is one."""
    at = np.flatnonzero(chosen.fillna(False).to_numpy(bool))
    return at if order is None else at[np.argsort(-order.to_numpy(float)[at], kind="stable")]


def named(answers: pd.Series, names: list[str], otherwise: str = "") -> pd.Series:
    return answers.astype(float).map(dict(enumerate(names))).fillna(otherwise).astype(str)

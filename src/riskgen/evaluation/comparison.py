"""The one rule by which new weights are compared with old ones on the same test images.

The recommendation and `riskgen test` both follow it, so weights that one recommends pass the other.
"""

from collections.abc import Mapping

import numpy as np
import pandas as pd
from pydantic import BaseModel

from riskgen.evaluation.claims import sign_flip_p_value
from riskgen.evaluation.intervals import CHANCE

WHOLE = "the test images as a whole"
# These falls in accuracy are large, for all images and for one class.
LARGE_FALL, LARGE_FALL_OF_A_CLASS = 0.05, 0.1
# So is the loss of half of the right answers, if that is this many.
LEAST_LOST = 3
# A class is rare if it has less than this share of the commonest one's test images.
RARE = 0.5


class Change(BaseModel):
    """A change counts the images fixed and broken. `before` and `after` count the right answers."""

    images: int
    before: int
    after: int
    fixed: int
    broke: int

    @classmethod
    def of(cls, before: "pd.Series[bool]", after: "pd.Series[bool]") -> "Change":
        fixed, broke = (after & ~before).sum(), (before & ~after).sum()
        return cls(
            images=len(before), before=before.sum(), after=after.sum(), fixed=fixed, broke=broke
        )

    @property
    def gain(self) -> float:
        return (self.after - self.before) / self.images


class Comparison(BaseModel):
    """A comparison says what new weights fixed and broke.

    The lists name classes, or the images as a whole.
    """

    overall: Change
    by_class: dict[str, Change]
    worse: list[str]  # beyond noise
    unconfirmed: list[str]  # a large fall, in too few units to rule out chance
    untested: list[str]  # with no test image
    units: int

    @classmethod
    def of(
        cls, before: pd.DataFrame, after: pd.DataFrame, names: Mapping[int, str]
    ) -> "Comparison":
        """Compare the answers before and after.

        Both have the same rows, with `label`, `unit` and `right`. `names` has every class.
        """
        rows = before.assign(name=before["label"].map(names), after=after["right"])
        rows["change"] = rows["after"].astype(int) - rows["right"]
        overall = Change.of(rows["right"], rows["after"])
        by_class = changes_by(rows["name"], rows["right"], rows["after"])
        nets = {str(name): _by_unit(own) for name, own in rows.groupby("name")}
        # Half of the chance of a false alarm goes to the whole, and half to the classes.
        limit = _limit_for_each(list(nets.values()), CHANCE / 2)
        parts = [(WHOLE, overall, _by_unit(rows), CHANCE / 2, LARGE_FALL)]
        parts += [(k, by_class[k], net, limit, LARGE_FALL_OF_A_CLASS) for k, net in nets.items()]
        worse, unconfirmed = [], []
        for name, change, net, level, large in parts:
            if change.gain < 0 and sign_flip_p_value(net) <= level:
                worse.append(name)
            elif _is_large_fall(change, large):
                unconfirmed.append(name)
        return cls(
            overall=overall,
            by_class=by_class,
            worse=worse,
            unconfirmed=unconfirmed,
            untested=[name for name in names.values() if name not in by_class],
            units=rows["unit"].nunique(),
        )

    @property
    def passes(self) -> bool:
        return not (self.worse or self.unconfirmed)

    @property
    def losers(self) -> list[str]:
        """List the classes with fewer right answers than before, from the largest fall."""
        gains = {name: change.gain for name, change in self.by_class.items() if change.gain < 0}
        return sorted(gains, key=gains.__getitem__)

    @property
    def costs_rare_classes(self) -> bool:
        """Tell whether the rare classes' mean recall fell, which accuracy would hardly show."""
        common = max(change.images for change in self.by_class.values())
        return sum(k.gain for k in self.by_class.values() if k.images < RARE * common) < -1e-9

    @property
    def can_confirm(self) -> bool:
        """Tell whether there are enough units for any fall at all to lie beyond noise."""
        return 0.5**self.units <= CHANCE / 2


def _by_unit(rows: pd.DataFrame) -> np.ndarray:
    return rows.groupby("unit")["change"].sum().to_numpy()


def _limit_for_each(changes: list[np.ndarray], level: float) -> float:
    """Return each test's significance level, by Tarone's correction.

    The overall level is shared among only the tests that could reach their share.
    """
    least = 0.5 ** np.array([np.count_nonzero(each) for each in changes])
    tests = next(k for k in range(1, len(least) + 1) if (least <= level / k).sum() <= k)
    return level / tests


def _is_large_fall(change: Change, large: float) -> bool:
    """Tell whether a fall in accuracy is large.

    A few images of a small class come and go with any change, so their count matters too.
    """
    if change.before - change.after >= max(LEAST_LOST, change.before / 2):
        return True
    by_image = np.repeat([1, -1], [change.fixed, change.broke])
    return change.gain <= -large and sign_flip_p_value(by_image) <= CHANCE


def changes_by(
    keys: "pd.Series[str]", before: "pd.Series[bool]", after: "pd.Series[bool]"
) -> dict[str, Change]:
    return {str(key): Change.of(own, after[own.index]) for key, own in before.groupby(keys)}

"""Two sets of weights on the same images: what the second fixed, and what it broke."""

import pandas as pd
from pydantic import BaseModel


class Change(BaseModel):
    """Counts of images. `before` and `after` count the right answers."""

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


def chance_of_so_much_harm(
    before: "pd.Series[bool]", after: "pd.Series[bool]", units: "pd.Series[str]"
) -> float:
    """Were the new weights as good as the old: a one-sided sign test on each unit's net change.

    Where each image is its own unit, that is McNemar's exact test.
    """
    from scipy.special import bdtr

    net = (after.astype(int) - before).groupby(units).sum()
    return float(bdtr((net > 0).sum(), (net != 0).sum(), 0.5))


def changes_by(
    keys: "pd.Series[str]", before: "pd.Series[bool]", after: "pd.Series[bool]"
) -> dict[str, Change]:
    return {str(key): Change.of(own, after[own.index]) for key, own in before.groupby(keys)}

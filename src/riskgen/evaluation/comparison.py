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

    @property
    def chance_of_so_much_harm(self) -> float:
        """Were the new weights as good as the old. McNemar's exact test, on one side."""
        from scipy.special import bdtr

        return float(bdtr(self.fixed, self.fixed + self.broke, 0.5))


def changes_by(
    keys: "pd.Series[str]", before: "pd.Series[bool]", after: "pd.Series[bool]"
) -> dict[str, Change]:
    return {str(key): Change.of(own, after[own.index]) for key, own in before.groupby(keys)}

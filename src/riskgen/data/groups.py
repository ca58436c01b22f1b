"""Shares out whole units among splits, so that each class comes close to the shares meant."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from riskgen.errors import some

# The usual splits end at these shares of each class.
CUTS = np.array([0.2, 0.4, 0.5])
ORDERS = 32


def group_positions(rows: pd.DataFrame) -> np.ndarray:
    """Give each row a number between 0 and 1, shared by its `unit` and even within each class.

    A unit is ordered among those with the same rarest class. Rare classes go first, and each takes
    the order, of a few seeded ones, that best balances all the images placed so far.
    """
    cells = rows.groupby(["domain", "label"]).ngroup().to_numpy()
    totals = np.bincount(cells)
    rarity = pd.Series(totals.argsort(kind="stable").argsort()[cells])
    strata = rarity.groupby(rows["unit"].to_numpy()).transform("min")
    rng = np.random.default_rng(int(rows["shuffle_key"].iloc[0]))
    positions, surplus = np.zeros(len(rows)), np.zeros((len(CUTS), len(totals)))
    for stratum, places in sorted(strata.groupby(strata).indices.items()):
        units = pd.factorize(rows["unit"].to_numpy()[places])[0]
        sizes = np.bincount(units, rarity.to_numpy()[places] == stratum)
        best = np.inf
        before = surplus
        for _ in range(ORDERS):
            order = rng.permutation(len(sizes))
            middles = (np.cumsum(sizes[order]) - sizes[order] / 2) / sizes.sum()
            tried = middles[order.argsort()][units]
            more = [np.bincount(cells[places], (tried <= cut) - cut, len(totals)) for cut in CUTS]
            # Of each split between two cuts, and the last.
            off = np.diff(before + more, axis=0, prepend=0, append=0) / totals
            if (error := np.square(off).sum()) < best:
                best, surplus, positions[places] = error, before + more, tried
    return positions


def allot(rows: pd.DataFrame, shares: Mapping[str, float], barred: np.ndarray) -> np.ndarray:
    """Give each unit whose `split` is empty the one that its classes are shortest of.

    So every split gets a unit of a class before any gets two, in the order of `shares`. Units with
    a `barred` row do not go to test. They choose first, and keep no split if there is no other.
    """
    names, splits = np.array(list(shares), object), rows["split"].to_numpy(object, copy=True)
    cells = rows.groupby(["domain", "label"]).ngroup().to_numpy()
    filled = np.zeros((cells.max(initial=0) + 1, len(names)))
    np.add.at(filled, cells, splits[:, None] == names)
    waiting = np.flatnonzero(splits == "")
    units = pd.Series(waiting).groupby(pd.factorize(rows["unit"].to_numpy()[waiting])[0]).indices
    for unit in sorted(
        (waiting[each] for each in units.values()), key=lambda at: -barred[at].sum()
    ):
        fullness = filled[cells[unit]].sum(0) / list(shares.values())
        fullness[(names == "test") & barred[unit].any()] = np.inf
        if np.isfinite(fullness[best := fullness.argmin()]):
            splits[unit] = names[best]
            np.add.at(filled, (cells[unit], best), 1)
    return splits


def about_shared_groups(groups: "pd.Series[str]", given: "pd.Series[str]") -> list[str]:
    """Return a note if the user's own splits share groups.

    `given` is each image's split as the user had it.
    """
    sides = given[groups != ""].groupby(groups).nunique()
    shared = sides.index[sides > 1]
    note = (
        f"Your own splits share {len(shared)} of {len(sides)} groups ({some(shared)}), so a "
        "model trained on them will look better than it is."
    )
    return [note] if len(shared) else []

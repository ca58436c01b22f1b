"""Finds twins: copies of one photo, however altered, and neighbouring frames of one clip.

Candidates are confirmed by geometry, the most promising first, for as long as that finds any.
Twins of twins form a family. Where other images match a family nearly as well as its members do,
as with solar cells or trousers on black, only its much closer pairs count.
"""

from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache
from typing import NamedTuple

import cv2
import numpy as np
import pandas as pd
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from riskgen.data.candidates import nearest
from riskgen.data.geometry import MOST_MISMATCH, NO_MATCH, SIDE, Picture, grey, mismatch
from riskgen.data.loader import Images

TRIED_NEIGHBOURS, LEAST_CHAIN = 2, 5
# If this share of random pairs from different classes nearly match, all twins must match closely.
RANDOM_PAIRS, ALIKE_SHARE, ALIKE_MISMATCH, CLOSE_MISMATCH = 100, 0.08, 0.8, 0.05
# A family has a crowd if this many other families match it so well. Twins then match much better.
CROWD, CROWD_MISMATCH, SHARE_OF_CROWD = 3, 0.7, 0.12
# A family with more of a class than this is simply what the class looks like.
MOST_OF_A_CLASS, LEAST_TO_DOUBT = 0.75, 9
MOST_ROUNDS, KEPT_PICTURES = 12, 2048
ENDS = ["first", "second"]


def families(pairs: np.ndarray, count: int) -> np.ndarray:
    """Give each of `count` rows a number, which those that the pairs link have in common."""
    links = coo_array((np.ones(len(pairs)), tuple(pairs.T)), shape=(count, count))
    return connected_components(links, directed=False)[1]


def fills_a_class(family: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Tell for each row whether its family has most of a class. Negative labels are no class."""
    rows = pd.DataFrame({"family": family, "label": labels})
    own, whole = (rows.groupby(by)["label"].transform("size") for by in ([*rows], "label"))
    fills = (labels >= 0) & (own >= LEAST_TO_DOUBT) & (own > MOST_OF_A_CLASS * whole)
    return np.isin(family, family[fills])


class Lead(NamedTuple):
    """A lead is a way to find candidates, which are tried until a batch yields too few twins."""

    vectors: np.ndarray
    batch: int
    least_yield: float


class TwinSearch:
    """This search finds the twins among `rows`, and names them by their positions there.

    Two rows with the same number in `known` need no look.
    """

    def __init__(self, rows: pd.DataFrame, known: np.ndarray, threads: int) -> None:
        cv2.setNumThreads(0)  # the pictures are small, so each thread takes whole pairs
        images = Images(rows, grey, at_least=SIDE)
        self._picture = lru_cache(KEPT_PICTURES)(lambda row: Picture(images[[row]][0]))
        self._labels, self._known, self._threads = rows["label"].to_numpy(), known, threads
        # The fewer its pixels, the more easily a picture matches another by chance.
        sides = np.sqrt(rows["height"] * rows["width"]).to_numpy()
        self._limits = MOST_MISMATCH * np.sqrt(np.minimum(sides / SIDE, 1))
        self._tried = pd.DataFrame({end: np.zeros(0, np.int32) for end in ENDS}).assign(
            mismatch=0.0
        )
        self._candidates: list[pd.DataFrame] = []
        self.all_alike = np.zeros(len(rows), bool)
        self._rechecked = 0
        self._strict = self._strangers_match()
        if self._strict:
            self._limits = np.minimum(self._limits, CLOSE_MISMATCH)

    def search(self, leads: list[Lead], queries: np.ndarray, pool: np.ndarray) -> None:
        """Look for twins of the queries in the pool."""
        lists = [nearest(lead.vectors, queries, pool) for lead in leads]
        self._candidates += lists
        for lead, candidates in zip(leads, lists, strict=True):
            waiting = candidates[candidates["turn"] < TRIED_NEIGHBOURS]
            while len(waiting := self._untried(waiting)):
                before = self._family()
                # Longer batches as the search goes on, since `_settle` goes through every pair.
                count = max(lead.batch, len(self._tried) // 8)
                self._try(waiting[:count])
                if len(self.pairs()):
                    self._settle()
                ends = before[self.pairs()]
                if (ends[:, 0] != ends[:, 1]).sum() <= lead.least_yield * count:
                    break
        self._recheck_small_families()

    def pairs(self) -> np.ndarray:
        """List the twins that have been found so far."""
        ends = self._tried[ENDS].to_numpy()
        return ends[self._tried["mismatch"].to_numpy() <= self._limits[ends].min(1)]

    def _family(self) -> np.ndarray:
        return families(self.pairs(), len(self._limits))

    def _untried(self, pairs: pd.DataFrame) -> pd.DataFrame:
        family, ends = self._family(), pairs[ENDS].to_numpy()
        apart = (np.diff(family[ends]) != 0) & (np.diff(self._known[ends]) != 0)
        keys = self._keys(pairs)
        return pairs[apart[:, 0] & ~keys.isin(self._keys(self._tried)) & ~keys.duplicated()]

    def _keys(self, pairs: pd.DataFrame) -> pd.Index:
        return pd.Index(np.sort(pairs[ENDS].to_numpy(np.int64)) @ [len(self._limits), 1])

    def _try(self, pairs: pd.DataFrame) -> None:
        ends = pairs[ENDS][~self._keys(pairs).duplicated()]
        found = self._mismatches(ends.to_numpy(), self._strict)
        self._tried = pd.concat([self._tried, ends.assign(mismatch=found)], ignore_index=True)

    def _mismatches(self, ends: np.ndarray, strict: bool) -> np.ndarray:
        def compare(pair: list[int]) -> float:
            return mismatch(self._picture(pair[0]), self._picture(pair[1]), strict)

        with ThreadPoolExecutor(self._threads) as pool:
            return np.fromiter(pool.map(compare, np.sort(ends).tolist()), float)

    def _strangers_match(self) -> bool:
        """Tell whether images that have nothing to do with each other often nearly match."""
        labelled = np.flatnonzero(self._labels >= 0)
        ends = np.random.default_rng(0).choice(labelled, (10 * RANDOM_PAIRS, 2))
        apart = (np.diff(self._labels[ends]) != 0) & (np.diff(self._known[ends]) != 0)
        found = self._mismatches(ends[apart[:, 0]][: min(RANDOM_PAIRS, 2 * len(labelled))], True)
        # A closer match may be a twin in another class, as where the class is how a page is turned.
        nearly = (found > MOST_MISMATCH) & (found < ALIKE_MISMATCH)
        return bool(nearly.sum() >= max(1, ALIKE_SHARE * len(found)))

    def _recheck_small_families(self) -> None:
        """Compare the pairs of small families again, strictly.

        Noise is allowed for only in a chain: two photos of a plain thing differ in little else.
        """
        family, tried = self._family(), self._tried
        ends = family[tried[ENDS].to_numpy()]
        small = (ends[:, 0] == ends[:, 1]) & (np.bincount(family)[ends[:, 0]] < LEAST_CHAIN)
        if not self._strict:
            small[: self._rechecked] = False
            tried.loc[small, "mismatch"] = self._mismatches(tried[ENDS].to_numpy()[small], True)
        self._rechecked = len(tried)

    def _settle(self) -> None:
        """Try each family against its nearest outsiders, who either join it or are its crowd."""
        for _ in range(MOST_ROUNDS):
            family = self._family()
            linked = np.bincount(family)[family] > 1
            near = pd.concat([each[linked[each["first"]]] for each in self._candidates])
            near = _by_family(near.sort_values(["turn", "doubt"]), family)
            near = near.groupby("family").head(CROWD + 1)
            self._try(near[~self._keys(near).isin(self._keys(self._tried))])
            pairs = len(self.pairs())
            grew = self._family().max() < family.max()
            self._allow_for_crowds()
            if not grew and len(self.pairs()) == pairs:
                return

    def _allow_for_crowds(self) -> None:
        family, tried = self._family(), self._tried
        both_ways = pd.concat([tried, tried.rename(columns=dict([ENDS, ENDS[::-1]]))])
        outside = _by_family(both_ways.sort_values("mismatch"), family)
        crowds = outside.groupby("family").nth(CROWD - 1)
        crowd = np.full(len(family), NO_MATCH)
        crowd[crowds["family"]] = crowds["mismatch"]
        crowd = crowd[family]
        if (fills := fills_a_class(family, self._labels)).any():
            self.all_alike |= fills
            inside = both_ways[fills[both_ways["first"]] & (both_ways["mismatch"] <= MOST_MISMATCH)]
            crowd[fills] = inside["mismatch"].median()
        crowded = (crowd < CROWD_MISMATCH) & (np.bincount(family)[family] > 1)
        self._limits[crowded] = np.minimum(self._limits, SHARE_OF_CROWD * crowd)[crowded]


def _by_family(pairs: pd.DataFrame, family: np.ndarray) -> pd.DataFrame:
    """Keep the first pair that leads from each family to each other one."""
    pairs = pairs.assign(family=family[pairs["first"]], other=family[pairs["second"]])
    return pairs[pairs["family"] != pairs["other"]].drop_duplicates(["family", "other"])

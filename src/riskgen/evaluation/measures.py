"""Turns one set's scored records into its rates and means, with a row for each."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd

from riskgen.evaluation.distances import frechet_distance, kernel_distance, real_floor, spread
from riskgen.evaluation.intervals import rate_interval
from riskgen.evaluation.patterns import confusions, rank_correlation

RATES = {"error", "accuracy", "clean_accuracy", "error_on_correct", "copies", "distinct"}
RATES |= {"verified", "agreement", "lasting", "shared"}


class Statistic(NamedTuple):
    """A statistic is one measure of one classifier. If it has no value, `note` says why."""

    classifier: str
    measure: str
    value: float | None = None
    low: float | None = None
    high: float | None = None
    hits: int | None = None
    total: int | None = None
    note: str = ""


def rate(
    classifier: str, measure: str, hits: "pd.Series[bool]", units: pd.Series | None = None
) -> Statistic:
    """Give the share of hits in percent. `units` has at least the index of `hits`."""
    count, total = int(hits.sum()), len(hits)
    if not total:
        return Statistic(classifier, measure, note="no such images")
    low, high = rate_interval(hits, None if units is None else units[hits.index])
    return Statistic(classifier, measure, 100 * count / total, 100 * low, 100 * high, count, total)


def by_image(rows: pd.DataFrame) -> dict[str, pd.Series]:
    """Return each measure's values on one classifier's records, where the measure is defined."""
    wrong, is_copy = rows["prediction"] != rows["label"], rows["copy_of"] != ""
    found = {"error": wrong, "accuracy": ~wrong, "copies": is_copy}
    if rows["kept"].notna().any():
        verified = rows["verified"].fillna(False)
        found |= {"verified": verified, "distinct": verified & ~is_copy}
        found["agreement"] = rows["kept"].dropna()
    found |= {k: rows[k].fillna(False) for k in ("lasting", "shared") if rows[k].notna().any()}
    found["seconds"] = rows["seconds"]
    if rows["source_prediction"].notna().all():
        first_correct = rows["source_prediction"] == rows["label"]
        found |= {"clean_accuracy": first_correct, "error_on_correct": wrong[first_correct]}
        found["psnr"] = rows["psnr"][np.isfinite(rows["psnr"])]
        found |= {"ssim": 100 * rows["ssim"], "linf": 255 * rows["linf"]}
    return found


def rates_and_means(records: pd.DataFrame) -> Iterator[Statistic]:
    for key, rows in records.groupby("classifier", sort=False):
        for measure, values in by_image(rows).items():
            if measure in RATES:
                yield rate(str(key), measure, values, rows["unit"])
            elif values.empty:
                yield Statistic(str(key), measure, note="unchanged")
            else:
                note = f"max {values.max():.0f}" if measure == "linf" else ""
                if unchanged := len(rows) - len(values):  # whose PSNR is infinite
                    note = f"without {unchanged} unchanged"
                yield Statistic(str(key), measure, values.mean(), total=len(values), note=note)


def confusion_match(made: pd.DataFrame, real: pd.DataFrame) -> Statistic:
    """Measure how far the generated failures confuse the same classes as the real errors do."""
    wrong, both = real["prediction"] != real["label"], pd.concat([made, real])
    outputs = len({*both["label"], *both["prediction"]})
    ours, theirs = confusions(made, made["failure"]), confusions(real, wrong)
    value = rank_correlation(ours, theirs, both["label"].nunique(), outputs)
    sizes = f"{made['failure'].sum()} failures, {wrong.sum()} real errors"
    return Statistic(
        "", "confusion", value, note=f"not defined: {sizes}" if value is None else sizes
    )


def diversity(
    made: np.ndarray, labels: "pd.Series[int]", real: np.ndarray, real_labels: "pd.Series[int]"
) -> Statistic:
    ours, theirs = spread(made, labels.to_numpy()), spread(real, real_labels.to_numpy())
    if ours is None or not theirs:
        return Statistic("", "diversity", note="not defined: needs two images in a category")
    return Statistic("", "diversity", 100 * ours / theirs)


def distances(
    made: np.ndarray, reference: np.ndarray, real: np.ndarray, seed: int
) -> list[Statistic]:
    sizes = f"n = {len(made)} and {len(reference)}"
    if min(len(made), len(reference)) < 2:
        reason = f"not defined: needs two images on each side, {sizes}"
        return [Statistic("", measure, note=reason) for measure in ("distance", "kid")]
    floor = real_floor(real, (len(made), len(reference)), seed)
    baseline = (
        "; real against real {:.1f} at n = {} and {}".format(floor[0], *floor[1]) if floor else ""
    )
    return [
        Statistic("", "distance", frechet_distance(made, reference), note=sizes + baseline),
        Statistic("", "kid", kernel_distance(made, reference), note=sizes),
    ]

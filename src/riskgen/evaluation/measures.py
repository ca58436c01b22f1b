"""Turns one set's scored records into its rates and means, with a row for each."""

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd

from riskgen.evaluation.distances import frechet_distance, kernel_distance, real_floor, spread
from riskgen.evaluation.intervals import rate_interval
from riskgen.evaluation.patterns import confusions, rank_correlation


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


def rates_and_means(records: pd.DataFrame) -> Iterator[Statistic]:
    for key, rows in records.groupby("classifier", sort=False):
        name, wrong = str(key), rows["prediction"] != rows["label"]
        rate_of = partial(rate, name, units=rows["unit"])
        yield rate_of("error", wrong)
        yield rate_of("accuracy", ~wrong)
        is_copy = rows["copy_of"] != ""
        yield rate_of("copies", is_copy)
        if rows["kept"].notna().any():
            yield rate_of("verified", verified := rows["verified"].fillna(False))
            yield rate_of("distinct", verified & ~is_copy)
            yield rate_of("agreement", rows["kept"].dropna())
        for measure in ("lasting", "shared"):
            if rows[measure].notna().any():
                yield rate_of(measure, rows[measure].fillna(False))
        yield Statistic(name, "seconds", rows["seconds"].mean(), total=len(rows))
        if rows["source_prediction"].notna().all():
            first_correct = rows["source_prediction"] == rows["label"]
            yield rate_of("clean_accuracy", first_correct)
            yield rate_of("error_on_correct", wrong[first_correct])
            yield _psnr(name, rows["psnr"])
            yield Statistic(name, "ssim", 100 * rows["ssim"].mean(), total=len(rows))
            levels = 255 * rows["linf"]
            yield Statistic(
                name, "linf", levels.mean(), total=len(rows), note=f"max {levels.max():.0f}"
            )


def _psnr(classifier: str, values: "pd.Series[float]") -> Statistic:
    changed = values[np.isfinite(values)]
    if changed.empty:
        return Statistic(classifier, "psnr", note="unchanged")
    note = f"without {len(values) - len(changed)} unchanged" if len(changed) < len(values) else ""
    return Statistic(classifier, "psnr", changed.mean(), total=len(changed), note=note)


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

"""From one set's scored records to its rates and means, a row for each."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd

from riskgen.evaluation.distances import frechet_distance, kernel_distance, real_floor
from riskgen.evaluation.intervals import wilson

NO_JUDGE = "not measured"


class Figure(NamedTuple):
    """With no value, `note` says why."""

    classifier: str
    measure: str
    value: float | None = None
    low: float | None = None
    high: float | None = None
    hits: int | None = None
    total: int | None = None
    note: str = ""


def rate(classifier: str, measure: str, hits: "pd.Series[bool]") -> Figure:
    count, total = int(hits.sum()), len(hits)
    if not total:
        return Figure(classifier, measure, note="no such images")
    low, high = wilson(count, total)
    return Figure(classifier, measure, 100 * count / total, 100 * low, 100 * high, count, total)


def rates_and_means(records: pd.DataFrame, clean: pd.DataFrame | None) -> Iterator[Figure]:
    if clean is not None:
        before = clean[["sample_id", "classifier", "prediction"]]
        records = records.merge(before, on=["sample_id", "classifier"], suffixes=("", "_before"))
    for key, rows in records.groupby("classifier", sort=False):
        name, wrong = str(key), rows["prediction"] != rows["label"]
        yield rate(name, "error", wrong)
        yield rate(name, "accuracy", ~wrong)
        if rows["judge"].isna().all():
            yield from (Figure(name, each, note=NO_JUDGE) for each in ("verified", "agreement"))
        else:
            kept = rows["judge"] == rows["label"]
            yield rate(name, "verified", wrong & kept)
            yield rate(name, "agreement", kept)
        yield Figure(name, "seconds", rows["seconds"].mean(), total=len(rows))
        if clean is not None:
            first_correct = rows["prediction_before"] == rows["label"]
            yield rate(name, "clean_accuracy", first_correct)
            yield rate(name, "error_on_correct", wrong[first_correct])
            yield _psnr(name, rows["psnr"])
            yield Figure(name, "ssim", 100 * rows["ssim"].mean(), total=len(rows))
            levels = 255 * rows["linf"]
            yield Figure(
                name, "linf", levels.mean(), total=len(rows), note=f"max {levels.max():.0f}"
            )


def _psnr(classifier: str, values: "pd.Series[float]") -> Figure:
    changed = values[np.isfinite(values)]
    if changed.empty:
        return Figure(classifier, "psnr", note="unchanged")
    note = f"without {len(values) - len(changed)} unchanged" if len(changed) < len(values) else ""
    return Figure(classifier, "psnr", changed.mean(), total=len(changed), note=note)


def distances(made: np.ndarray, reference: np.ndarray, real: np.ndarray, seed: int) -> list[Figure]:
    sizes = f"n = {len(made)} and {len(reference)}"
    if min(len(made), len(reference)) < 2:
        reason = f"not defined: needs two images on each side, {sizes}"
        return [Figure("", measure, note=reason) for measure in ("distance", "kid")]
    floor = real_floor(real, (len(made), len(reference)), seed)
    baseline = (
        "; real against real {:.1f} at n = {} and {}".format(floor[0], *floor[1]) if floor else ""
    )
    return [
        Figure("", "distance", frechet_distance(made, reference), note=sizes + baseline),
        Figure("", "kid", kernel_distance(made, reference), note=sizes),
    ]

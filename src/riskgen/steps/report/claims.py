"""Tests each claim of a study on the records behind its cells, and tabulates the verdicts."""

from pathlib import Path

import numpy as np
import pandas as pd

from riskgen.evaluation.contrasts import GROUPS, Figure, contrast
from riskgen.evaluation.distances import frechet_distance
from riskgen.evaluation.measures import RATES, by_image
from riskgen.steps import jobs
from riskgen.steps.report.published import published_value, read_published
from riskgen.steps.report.records import RELATED
from riskgen.steps.report.table import DECIMALS, Entry, Table

HOLDS, FAILS, UNDECIDED = "holds", "does not hold", "cannot tell"
COLUMNS = ("verdict", "measured", "lead", "the paper's")
NOTE = (
    "Each figure is a mean over the claim's cells. The lead is positive where they agree with the "
    "claim, and its 95% interval is paired by image. A verdict is about this study's "
    "networks and data: where those are not the paper's, it does not refute the paper."
)


def claims_table(claims: list[jobs.Contest]) -> Table:
    return Table(
        section="paper",
        stub=["claim"],
        rows=[(each.wording,) for each in claims],
        columns=[(name,) for name in COLUMNS],
        entries=[[*_tested(each), _published(each)] for each in claims],
        notes=[NOTE],
    )


def _tested(contest: jobs.Contest) -> list[Entry]:
    claim, cells = contest.claim, [cell for pair in contest.cells for cell in pair]
    figures = [each for cell in cells if cell.files and (each := _figure(cell))]
    if len(figures) < len(cells):
        why = "not measured" if all(cell.files for cell in cells) else "not run"
        return [Entry(text=UNDECIDED), Entry(text=why), Entry(text="-")]
    pair = [1, -claim.times] if claim.are == "higher" else [-claim.times, 1]
    lead, low, high = contrast(np.tile(pair, len(contest.cells)) / len(contest.cells), figures)
    verdict = HOLDS if low > -claim.margin else FAILS if high < -claim.margin else UNDECIDED
    ours, theirs = (np.mean([each.value for each in figures[side::2]]) for side in (0, 1))
    places = DECIMALS.get(cells[0].measure, 1)
    interval = f"{low:+.{places}f} to {high:+.{places}f}" if np.isfinite(low) else "no interval"
    return [
        Entry(text=verdict),
        Entry(text=f"{ours:.{places}f} against {theirs:.{places}f}"),
        Entry(text=f"{lead:+.{places}f} ({interval})", value=lead),
    ]


def _published(contest: jobs.Contest) -> Entry:
    published = read_published(contest.published) if contest.published else {}
    found = [[published_value(published, *place) for place in pair] for pair in contest.labels]
    if np.isnan(means := np.array(found, float).mean(0)).any():
        return Entry(text="-")
    return Entry(text="{:.1f} against {:.1f}".format(*means))


def _figure(cell: jobs.Cell) -> Figure | None:
    if cell.measure.startswith("retrained"):
        return _retrained(cell.files, unseen=cell.measure == "retrained_unseen")
    if cell.measure == "distance":
        return _distance(*cell.files)
    records = pd.read_parquet(cell.files[0] / "records.parquet")
    rows = records[records["classifier"] == cell.classifier]
    if (values := by_image(rows).get(cell.measure)) is None or values.empty:
        return None
    if cell.measure in RATES:
        return Figure.mean_of(100 * values.astype(float), rows["unit"], step=100)
    # A batch is timed as a whole, so it is one observation.
    units = rows["seconds"].astype(str) if cell.measure == "seconds" else rows["unit"]
    return Figure.mean_of(values, units)


def _distance(measures: Path, scores: Path) -> Figure | None:
    if not (file := measures / "reference.npy").exists():
        return None
    sets = np.load(scores / "features.npy"), np.load(file)
    return Figure.by_jackknife(frechet_distance, *sets) if min(map(len, sets)) >= GROUPS else None


def _retrained(runs: list[Path], unseen: bool) -> Figure | None:
    tables = [pd.read_parquet(run / "answers.parquet") for run in runs]
    answers = pd.concat(tables, keys=range(len(runs)), names=["seed"]).reset_index()
    is_unseen = ~answers["split"].isin(["val", "test", RELATED])
    if (answers := answers[is_unseen if unseen else answers["split"] == "test"]).empty:
        return None
    right = 100.0 * answers["right"]
    figure = Figure.mean_of(right, answers["unit"], step=100)
    return figure._replace(by_seed=right.groupby(answers["seed"]).mean().tolist())

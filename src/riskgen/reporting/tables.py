"""Measured figures as tables. Published values appear only in a companion view, and marked."""

import csv
from collections import defaultdict
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from pydantic import BaseModel

from riskgen.errors import some
from riskgen.evaluation.intervals import mean_interval
from riskgen.evaluation.measures import Figure, rate
from riskgen.models.cards import ClassifierCard
from riskgen.reporting.records import read_accuracy, read_measures, retraining_records
from riskgen.study import jobs
from riskgen.study.exhibits import TableSpec, leaves

NOT_RUN = "not run"
MINIATURE = (
    "Miniature: stand-in networks on a few Fashion-MNIST images. The headings are the paper's; "
    "the figures say nothing about its results."
)
DECIMALS = {"seconds": 3, "kid": 4, "psnr": 2, "distance": 2}
Labels = tuple[str, ...]


class Entry(BaseModel):
    text: str
    detail: str = ""
    value: float | None = None

    def __str__(self) -> str:
        return f"{self.text} ({self.detail})" if self.detail else self.text


class Table(BaseModel):
    name: str = ""
    title: str = ""
    stub: list[str]
    rows: list[Labels]
    columns: list[Labels]
    entries: list[list[Entry]]
    notes: list[str] = []


def padded(labels: Labels, depth: int) -> list[str]:
    return [*labels, *["-"] * (depth - len(labels))]


def build_table(job: jobs.Tabulate) -> Table:
    if job.spec:
        table = _from_cells(job, job.spec)
    else:
        table = _retraining(job.runs) if job.runs else _classifiers(job.classifiers)
    table.name, table.title = job.name, job.title
    if job.published:
        table = _beside_published(table, job.published)
    if job.feature_label not in (None, "FID"):
        # Only Inception's features make a Fréchet distance an FID.
        def renamed(text: str) -> str:
            return text.replace("FID", str(job.feature_label))

        table.title = renamed(table.title)
        table.rows, table.columns = (
            [tuple(map(renamed, labels)) for labels in axis] for axis in (table.rows, table.columns)
        )
    if job.miniature:
        table.title = f"[Miniature] {table.title}"
        table.notes.insert(0, MINIATURE)
    return table


def entry_of(figure: Figure, detailed: bool = True) -> Entry:
    if figure.value is None:
        return Entry(text=figure.note)
    text = f"{figure.value:.{DECIMALS.get(figure.measure, 1)}f}"
    detail = figure.note
    detailed = detailed or figure.measure in ("psnr", "distance")
    if figure.hits is not None:
        detail = f"{figure.hits}/{figure.total}; {figure.low:.1f} to {figure.high:.1f}"
    return Entry(text=text, detail=detail if detailed else "", value=figure.value)


def find_figure(measures: pd.DataFrame, classifier: str, measure: str) -> Figure:
    for key in ((classifier, measure), ("", measure)):
        if key in measures.index:
            found = measures.loc[[key]].iloc[0].dropna().to_dict()
            counts = {name: int(found[name]) for name in ("hits", "total") if name in found}
            values: dict[str, Any] = {str(name): each for name, each in (found | counts).items()}
            return Figure(*key, **values)
    return Figure(classifier, measure, note="not measured")


def _from_cells(job: jobs.Tabulate, spec: TableSpec) -> Table:
    read = cache(read_measures)
    sizes: set[int] = set()
    places = defaultdict(list)

    def entry(cell: jobs.Cell) -> Entry:
        if not cell.files:
            return Entry(text=NOT_RUN)
        if cell.measure.startswith("retrained"):
            return _over_seeds([_accuracy(folder, cell.measure) for folder in cell.files])
        measures = read(cell.files[0])
        sizes.add(find_figure(measures, cell.classifier, "error").total or 0)
        return entry_of(find_figure(measures, cell.classifier, cell.measure), job.detailed)

    rows, columns = ([labels for labels, _ in leaves(axis)] for axis in (spec.rows, spec.columns))
    entries = [[entry(cell) for cell in row] for row in job.cells]
    table = Table(stub=spec.stub, rows=rows, columns=columns, entries=entries)
    recipes = [sorted({cell.recipe for cell in row if cell.recipe}) for row in job.cells]
    if job.detailed:
        table.columns.insert(0, ("Recipe",))
        for row, used in zip(table.entries, recipes, strict=True):
            row.insert(0, Entry(text=", ".join(used) or "-"))
        table.notes.append("Beside each rate: its count and its 95% Wilson interval.")
        return table
    # A distance cannot be read without its sample sizes, which would make the cells too wide.
    for labels, row, cells in zip(rows, entries, job.cells, strict=True):
        for column, each, cell in zip(columns, row, cells, strict=True):
            if cell.measure == "distance" and each.detail:
                places[each.detail].append(" ".join(column if len(columns) > len(rows) else labels))
                each.detail = ""
    table.notes += [f"{some(dict.fromkeys(at), 3)}: {detail}." for detail, at in places.items()]
    if used := sorted({recipe for row in recipes for recipe in row}):
        table.notes.append(f"Recipe: {', '.join(used)}.")
    if sizes:
        counts = " or ".join(map(str, sorted(sizes)))
        table.notes.append(
            f"{counts} images a cell; each experiment's own table has the intervals."
        )
    if seeds := {len(c.files) for row in job.cells for c in row if c.measure.startswith("retr")} - {
        0
    }:
        spread = f"Mean ± standard deviation over {max(seeds)} seeds."
        table.notes.append(spread if max(seeds) > 1 else "One seed.")
    return table


def _accuracy(folder: Path, measure: str) -> float:
    results = read_accuracy(folder)
    unseen = results["split"] != "test"
    return 100 * results["accuracy"][unseen if measure == "retrained_unseen" else ~unseen].mean()


def _over_seeds(values: list[float]) -> Entry:
    if np.isnan(mean := float(np.mean(values))):
        return Entry(text="no unseen domain")
    spread = f" ± {np.std(values, ddof=1):.1f}" if len(values) > 1 else ""
    return Entry(text=f"{mean:.1f}{spread}", value=mean)


def _retraining(runs: list[jobs.Run]) -> Table:
    records = retraining_records(runs).assign(accuracy=lambda rows: 100 * rows["accuracy"])
    splits = sorted(records["split"].unique(), key=lambda split: (split != "test", split))
    original = records[records["augmentation"] == "original"]
    records = records.merge(original, on=["target", "seed", "split"], suffixes=("", "_original"))
    rows, entries = [], []
    for (target, arm), group in records.groupby(["target", "augmentation"], sort=False):
        row = [Entry(text=str(group["added"].max()))]
        for split in splits:
            chosen = group[group["split"] == split]
            gains = (chosen["accuracy"] - chosen["accuracy_original"]).tolist()
            row += [_over_seeds(chosen["accuracy"].tolist()), _gain(gains, arm == "original")]
        rows.append((str(target), str(arm)))
        entries.append(row)
    columns = [(split, each) for split in splits for each in ("Accuracy, %", "Gain")]
    note = (
        f"Mean ± standard deviation over {records['seed'].nunique()} seeds. A gain is against the "
        "original with the same seed, with its 95% interval. All arms take the same steps."
    )
    return Table(
        stub=["Target", "Augmentation"],
        rows=rows,
        columns=[("Added images",), *columns],
        entries=entries,
        notes=[note],
    )


def _gain(gains: list[float], is_original: bool) -> Entry:
    if is_original:
        return Entry(text="-")
    detail = "one seed, so no interval"
    if interval := mean_interval(gains):
        verdict = "a gain" if interval[0] > 0 else "a loss" if interval[1] < 0 else "within noise"
        detail = f"{interval[0]:+.2f} to {interval[1]:+.2f}: {verdict}"
    return Entry(text=f"{np.mean(gains):+.2f}", detail=detail, value=float(np.mean(gains)))


def _classifiers(classifiers: dict[str, tuple[Path, Path]]) -> Table:
    rows, entries = [], []
    for name, (folder, predictions) in classifiers.items():
        card, records = ClassifierCard.read(folder), pd.read_parquet(predictions)
        correct = (records["prediction"] == records["label"]).groupby(records["split"])
        found = {str(split): entry_of(rate(name, "accuracy", hits)) for split, hits in correct}
        described = [Entry(text=text) for text in _described(card)]
        for split, entry in (found or {"-": Entry(text="too few images to fit it")}).items():
            rows.append((name, split))
            entries.append([entry, *described])
    columns = [("Accuracy, %",), ("Model",), ("Weights",), ("Preprocessing",)]
    return Table(stub=["Classifier", "Split"], rows=rows, columns=columns, entries=entries)


def _described(card: ClassifierCard) -> tuple[str, str, str]:
    network, conventions, view = card.network, card.conventions, card.conventions.view
    own = network.variant or (network.weights.name if network.weights else "its own")
    framing = f"short side {view.short_side}, crop" if view.short_side else "squash to"
    return (
        network.model,
        "trained in this study" if card.trained_here else own if card.fitted else "-",
        f"{framing} {view.size[0]}x{view.size[1]}; mean {conventions.mean}, std {conventions.std}",
    )


def _beside_published(table: Table, file: Path) -> Table:
    with file.open(encoding="utf-8", newline="") as stream:
        published = {row.pop("row"): row for row in csv.DictReader(stream)}
    entries = []
    for labels, row in zip(table.rows, table.entries, strict=True):
        theirs, differences = [], []
        for column, ours in zip(table.columns, row, strict=True):
            text = published.get(" / ".join(labels), {}).get(" / ".join(column))
            theirs.append(Entry(text=text or "-"))
            gap = None if not text or ours.value is None else ours.value - float(text.split("±")[0])
            differences.append(Entry(text="-" if gap is None else f"{gap:+.1f}"))
        entries += [row, theirs, differences]
    sources = ("measured", "the paper's", "difference")
    depth = len(table.stub)
    rows = [(*padded(labels, depth), each) for labels in table.rows for each in sources]
    changes = {"stub": [*table.stub, "Source"], "rows": rows, "entries": entries}
    return table.model_copy(update=changes | {"title": f"{table.title}, beside the paper's values"})

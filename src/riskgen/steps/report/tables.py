"""Measured figures as tables. Published values appear only in a companion view, and marked."""

from collections import defaultdict
from functools import cache
from pathlib import Path

from riskgen.errors import some
from riskgen.steps import jobs
from riskgen.steps.report.claims import claims_table
from riskgen.steps.report.model_tables import classifiers_table, judges_table
from riskgen.steps.report.published import published_text, published_value, read_published
from riskgen.steps.report.records import RELATED, find_statistic, read_accuracy, read_measures
from riskgen.steps.report.retraining import retraining_table
from riskgen.steps.report.table import Entry, Table, entry_of, over_seeds, padded
from riskgen.study.exhibits import TableSpec, leaves

NOT_RUN = "not run"
MINIATURE = (
    "Miniature: stand-in networks on a few Fashion-MNIST images. The headings are the paper's; "
    "the figures say nothing about its results."
)


def build_table(job: jobs.Tabulate) -> Table:
    if job.spec:
        table = _from_cells(job, job.spec)
    elif job.claims:
        table = claims_table(job.claims)
    elif job.runs:
        table = retraining_table(job.runs)
    else:
        table = (
            judges_table(job.audits) if job.audits else classifiers_table(job.classifiers, job.data)
        )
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


def _from_cells(job: jobs.Tabulate, spec: TableSpec) -> Table:
    read = cache(read_measures)
    sizes: set[int] = set()
    places = defaultdict(list)

    def entry(cell: jobs.Cell) -> Entry:
        if not cell.files:
            return Entry(text=NOT_RUN)
        if cell.measure.startswith("retrained"):
            return over_seeds([_accuracy(folder, cell.measure) for folder in cell.files])
        measures = read(cell.files[0])
        sizes.add(find_statistic(measures, cell.classifier, "error").total or 0)
        return entry_of(find_statistic(measures, cell.classifier, cell.measure), job.detailed)

    rows, columns = ([labels for labels, _ in leaves(axis)] for axis in (spec.rows, spec.columns))
    entries = [[entry(cell) for cell in row] for row in job.cells]
    table = Table(stub=spec.stub, rows=rows, columns=columns, entries=entries)
    recipes = [sorted({cell.recipe for cell in row if cell.recipe}) for row in job.cells]
    if job.detailed:
        _drop_unused_psnr(table, job.cells[0])
        table.columns.insert(0, ("Recipe",))
        for row, used in zip(table.entries, recipes, strict=True):
            row.insert(0, Entry(text=", ".join(used) or "-"))
        table.notes.append("Beside each rate: its count and its 95% interval.")
        return table
    is_companion = job.published or job.name.endswith("-lasting")
    table.section = "companions" if is_companion else "paper"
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
        table.notes.append(f"{counts} images a cell.")
    retrained = [cell for row in job.cells for cell in row if cell.measure.startswith("retrained")]
    if seeds := max((len(cell.files) for cell in retrained), default=0):
        spread = f"Mean ± standard deviation over {seeds} seeds."
        table.notes.append(spread if seeds > 1 else "One seed.")
    return table


def _drop_unused_psnr(table: Table, cells: list[jobs.Cell]) -> None:
    """Drop the PSNR column if nothing was measured for it.

    Generated images have a distance from their origin only if they started from real ones.
    """
    for at in (at for at, cell in enumerate(cells) if cell.measure == "psnr"):
        if all(row[at].text == "not measured" for row in table.entries):
            del table.columns[at]
            for row in table.entries:
                del row[at]


def _accuracy(folder: Path, measure: str) -> float:
    results = read_accuracy(folder)
    results = results[results["split"] != RELATED]
    unseen = results["split"] != "test"
    return 100 * results["accuracy"][unseen if measure == "retrained_unseen" else ~unseen].mean()


def _beside_published(table: Table, file: Path) -> Table:
    published = read_published(file)
    entries = []
    for labels, row in zip(table.rows, table.entries, strict=True):
        theirs, differences = [], []
        for column, entry in zip(table.columns, row, strict=True):
            theirs.append(Entry(text=published_text(published, labels, column) or "-"))
            value = published_value(published, labels, column)
            gap = None if value is None or entry.value is None else entry.value - value
            differences.append(Entry(text="-" if gap is None else f"{gap:+.1f}"))
        entries += [row, theirs, differences]
    sources = ("measured", "the paper's", "difference")
    depth = len(table.stub)
    rows = [(*padded(labels, depth), each) for labels in table.rows for each in sources]
    changes = {"stub": [*table.stub, "Source"], "rows": rows, "entries": entries}
    ours = {" / ".join(labels) for labels in [*table.rows, *table.columns]}
    headings = [*published, *next(iter(published.values()))]
    if unmatched := [each for each in headings if each not in ours]:
        note = f"The paper's values for these have no heading here: {'; '.join(unmatched)}."
        changes["notes"] = [*table.notes, note]
    return table.model_copy(update=changes | {"title": f"{table.title}, beside the paper's values"})

"""Works out which row of a label table is its header, and which column holds what."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

from riskgen.data.layouts.headings import (
    HEADINGS,
    IDS,
    RARER_LABELS,
    group_column,
    is_file_heading,
    plain,
)
from riskgen.data.listing import SPLIT_NAMES, plain_label
from riskgen.data.masks import MASK_WORD
from riskgen.data.spreadsheet import Row
from riskgen.errors import UserError, some, suggest
from riskgen.study.datasets import DatasetSpec

ROBOFLOW = "_classes.csv"
LABEL_STUDIO = {
    *("annotationid", "annotator", "createdat", "updatedat"),
    *("leadtime", "wascancelled", "agreement"),
}
FREE_TEXT = {
    *("text", "caption", "prompt", "description"),
    *("note", "notes", "comment", "comments", "remark", "remarks"),
}
SAMPLED_ROWS = 200
ONE_HOT_ROWS = 0.8  # the others get a message of their own


class NoLabelsError(UserError):
    """The table names images, but none of its columns is known to be their label."""


@dataclass(frozen=True)
class Columns:
    header_row: int  # -1 without one
    header: list[str]
    places: dict[str, int]  # of file, label, split, domain and group
    one_hot: dict[str, int]  # each class's column, in place of a label's
    guessed: bool = False  # the label's heading does not say that it is one

    @property
    def from_label_studio(self) -> bool:
        return "annotationid" in map(plain, self.header)


def find_columns(
    table: Path, rows: list[Row], first: int, is_file: Callable[[str], bool], spec: DatasetSpec
) -> Columns:
    """Work out a table's header and what each column holds.

    `first` is the first row that names an image.
    """
    records = [cells for _, cells in rows[first : first + SAMPLED_ROWS]]
    counts = [
        sum(map(is_file, {cells[at] for cells in records if at < len(cells)}))
        for at in range(len(records[0]))
    ]
    # A row with one cell is a title or a note.
    above = {row: rows[row][1] for row in range(first) if sum(map(bool, rows[row][1])) > 1}
    if not above:
        filled = [at for at, cell in enumerate(records[0]) if cell]
        if len(filled) != 2 or spec.file_column or spec.label_column:
            raise _unknown_label(table, rows[first - 1][1] if first else records[0])
        file, label = sorted(filled, key=lambda at: -counts[at])
        return Columns(first - 1, [], {"file": file, "label": label}, {}, guessed=True)
    if table.name == ROBOFLOW and not spec.label_column:
        # Its classes may be called anything, `target` and `set` too.
        row, header = max(above.items())
        return Columns(row, header, {"file": 0}, {k: at for at, k in enumerate(header) if at and k})

    labelled = [row for row, cells in above.items() if _label_places(cells, spec)]
    headed = [
        row for row in above if any(is_file_heading(cell, spec.file_column) for cell in above[row])
    ]
    row = max(set(labelled) & set(headed) or labelled or headed[:1] or above)
    header = above[row]
    if spec.label_column and not labelled:
        raise NoLabelsError(_lacks(table, spec.label_column, header))
    known = Columns(row, header, _places(table, header, records[0], counts, spec), {})
    return known if "label" in known.places else _by_elimination(table, known, records)


def _headed(header: list[str], *names: str) -> list[int]:
    return [at for at, cell in enumerate(header) if plain(cell) in map(plain, names)]


def _label_places(header: list[str], spec: DatasetSpec) -> list[int]:
    if spec.label_column:
        return _headed(header, spec.label_column)
    choice = ["choice"] if _headed(header, "annotation_id") else []
    return _headed(header, *HEADINGS["label"], *choice)


def _places(
    table: Path, header: list[str], record: list[str], counts: list[int], spec: DatasetSpec
) -> dict[str, int]:
    """Return the column that has each role. `counts` says how many images each column names."""
    names = dict(enumerate(header))
    label = _label_places(header, spec)
    naming = [at for at, count in enumerate(counts) if 2 * count > max(counts) and at not in label]
    # Not a column of masks, nor a data frame's index, which has no heading.
    naming = [at for at in naming if not MASK_WORD.search(names.get(at, "").lower())] or naming
    naming = [at for at in naming if names.get(at)] or naming
    if spec.file_column and not _headed(header, spec.file_column):
        raise UserError(_lacks(table, spec.file_column, header))
    usual = [at for at in naming if at in _headed(header, *HEADINGS["file"])]
    splits = [at for at, cell in enumerate(record) if cell.lower() in SPLIT_NAMES]
    found = {
        "file": _headed(header, spec.file_column) if spec.file_column else usual or naming,
        "label": label,
        "split": _headed(header, *HEADINGS["split"]) or [at for at in splits if at not in label],
        "domain": _headed(header, *HEADINGS["domain"]),
    }
    if not found["file"]:
        raise _unknown_label(table, header)
    for role, options in found.items():
        if len(options) > 1:
            both = some(names.get(at) or record[at] for at in options)
            fix = f"Set {role}_column." if role in ("file", "label") else "Rename one."
            raise UserError(f"{table}: {both} could each be the {role}. {fix}")
    places = {role: options[0] for role, options in found.items() if options}
    group = group_column(header, spec.group_column, table)
    if group is not None and (spec.group_column or group not in places.values()):
        places["group"] = group
    return places


def _by_elimination(table: Path, known: Columns, records: list[list[str]]) -> Columns:
    names = dict(enumerate(map(plain, known.header)))
    ignored = FREE_TEXT | (LABEL_STUDIO if known.from_label_studio else set())
    others = [
        at
        for at in range(max(map(len, records)))
        if at not in known.places.values() and any(row[at] for row in records if at < len(row))
    ]
    numbering = [at for at in others if IDS.fullmatch(names.get(at, ""))]
    rest = [at for at in others if at not in numbering and names.get(at) not in ignored]
    headed = [at for at in rest if names.get(at)]
    rest = headed or (rest if len(others) == 1 else [])  # a data frame's index has no heading

    # The column `no` beside `yes` is a class.
    classes = sorted({*headed, *(at for at in numbering if names[at] == "no")})
    marks = [[plain_label(row[at]) or "0" for at in classes if at < len(row)] for row in records]
    hot = sum(row.count("1") == 1 and set(row) <= {"0", "1"} for row in marks)
    if len(classes) > 1 and hot > ONE_HOT_ROWS * len(marks):
        return replace(known, one_hot={known.header[at]: at for at in classes})
    rarer = [at for at in rest if RARER_LABELS.fullmatch(names.get(at, ""))]
    if len(label := rarer or rest) == 1:
        return replace(known, places=known.places | {"label": label[0]}, guessed=not rarer)
    if numbering and not rest:
        raise NoLabelsError(
            f"{table} has no labels: its column '{known.header[numbering[0]]}' numbers the rows. "
            "If that is the label, set `label_column`."
        )
    raise _unknown_label(table, known.header)


def _lacks(table: Path, heading: str, header: list[str]) -> str:
    return f"{table} has no column '{heading}'. {suggest(heading, header)}"


def _unknown_label(table: Path, headings: list[str]) -> UserError:
    return NoLabelsError(
        f"{table}: cannot tell the label's column among {some(headings)}. "
        "Call it `label`, or set `label_column`. Beside one-hot columns, remove the others."
    )

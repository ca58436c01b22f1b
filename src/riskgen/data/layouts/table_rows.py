"""One label table, read into entries."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from riskgen.data.layouts.headings import MISSING, group_column, group_of, is_file_heading
from riskgen.data.layouts.json_table import json_rows
from riskgen.data.layouts.table_columns import Columns, NoLabelsError, find_columns
from riskgen.data.layouts.table_files import ImageFinder, as_path, names_an_image
from riskgen.data.left_out import Unreadable
from riskgen.data.listing import (
    SPLIT_NAMES,
    Entry,
    composed,
    is_excluded,
    plain_label,
    split_named_in,
)
from riskgen.data.spreadsheet import Row, read_rows
from riskgen.errors import UserError, some
from riskgen.study.datasets import DatasetSpec
from riskgen.study.schema import local

UNLABELLED_CLASS = "Unlabeled"  # Roboflow's column for images without one


class NoImagesError(UserError):
    """The table is about something other than the images."""


@dataclass(frozen=True)
class Table:
    file: Path
    columns: Columns
    entries: list[Entry]
    missing: list[Unreadable]
    skipped: list[str]  # images that a labelling tool exported without a label

    @property
    def classes(self) -> list[str]:
        return [name for name in self.columns.one_hot if name != UNLABELLED_CLASS]


def read_table(file: Path, root: Path, split: str, spec: DatasetSpec) -> Table:
    """Read one label table into entries.

    `split` is what the table's place says, for rows that do not. Ids start from `root`.
    """
    finder = ImageFinder(local(spec.image_folder) if spec.image_folder else file.parent)
    rows, first, is_file = _rows(file, finder, spec)
    columns = find_columns(file, rows, first, is_file, spec)
    width = len(columns.header or rows[first][1])
    prefix = "".join(f"{part}/" for part in file.parent.relative_to(root).parts)
    lines, listed, skipped = [], [], []
    for line, cells in rows[columns.header_row + 1 :]:
        if cells == columns.header:
            continue  # tables that were pasted together
        outside = line < rows[first][0] or line == rows[-1][0]
        if outside and sum(map(bool, cells)) == 1 and not any(map(is_file, cells)):
            continue  # a note under the header or the table
        place = f"{file}, line {line}"
        if any(cells[width:]):
            raise UserError(f"{place}: too many cells. Quote those with a separator.")
        entry = _entry(place, cells + [""] * (width - len(cells)), columns, split)
        if not entry.key and (columns.one_hot or columns.from_label_studio):
            skipped.append(as_path(entry.id))
        elif entry.key or not is_excluded(prefix + as_path(entry.id), spec.exclude):
            lines.append(line)
            listed.append(entry)
    if unlabelled := [at for at, entry in enumerate(listed) if MISSING.fullmatch(entry.key)]:
        error = NoLabelsError if len(unlabelled) == len(listed) else UserError
        others = f" Nor have lines {some((lines[at] for at in unlabelled[1:]), 50)}."
        raise error(
            f"{file}, line {lines[unlabelled[0]]}: {as_path(listed[unlabelled[0]].id)} has no "
            f"label.{others if unlabelled[1:] else ''}"
        )

    usual = split_named_in(file.stem)
    files = finder.find([each.id for each in listed], [each.split or usual for each in listed])
    entries, missing = [], []
    for line, entry, found in zip(lines, listed, files, strict=True):
        name = as_path(entry.id)
        if found is None:
            message = f"{file}, line {line}: there is no file '{name}' in {finder.folder}."
            if not is_excluded(prefix + name, spec.exclude):
                missing.append(Unreadable(prefix + name, entry.key, message))
            continue
        if name != entry.id.replace("\\", "/") or not names_an_image(name):
            inside = found.is_relative_to(finder.folder)
            name = composed((found.relative_to(finder.folder) if inside else found).as_posix())
        entries.append(entry._replace(id=prefix + name, content=found))
    return Table(file, columns, entries, missing, [prefix + name for name in skipped])


def read_groups(file: Path, split: str, spec: DatasetSpec) -> tuple[str, dict[Path | bytes, str]]:
    """Read only the heading of a table's groups, and the group of each image that it names."""
    finder = ImageFinder(file.parent)
    try:
        rows, first, is_file = _rows(file, finder, spec)
    except NoImagesError:
        return "", {}
    header = next((cells for _, cells in rows[:first][::-1] if sum(map(bool, cells)) > 1), [])
    if (group := group_column(header, spec.group_column, file)) is None:
        return "", {}
    records = [cells + [""] * (len(header) - len(cells)) for _, cells in rows[first:]]
    images = max(range(len(header)), key=lambda at: sum(map(is_file, {r[at] for r in records})))
    found = finder.find([cells[images] for cells in records], [split] * len(records))
    return header[group], {
        image: group_of(cells[group]) for image, cells in zip(found, records, strict=True) if image
    }


def _rows(
    file: Path, finder: ImageFinder, spec: DatasetSpec
) -> tuple[list[Row], int, Callable[[str], bool]]:
    """Return the rows, the first that names an image, and the test of a cell that found it."""
    # The folder is searched only for tables that need it.
    for is_file in (names_an_image, finder.knows):
        if file.suffix.lower() in (".json", ".jsonl"):
            rows = json_rows(file)
        else:
            rows = read_rows(file, partial(_is_record, is_file))
        widest = max((sum(map(bool, cells)) for _, cells in rows), default=0)
        for first, (_, cells) in enumerate(rows):
            # A title, or the classes 0 and 1 in a header, may be ids too.
            above = is_file is not names_an_image and (
                sum(map(bool, cells)) < min(2, widest)
                or any(is_file_heading(cell, spec.file_column) for cell in cells)
            )
            if not above and any(map(is_file, cells)):
                return rows, first, is_file
    raise NoImagesError(
        f"{file} names no image file, and none in {finder.folder} by its id. If the images are "
        "elsewhere, set `image_folder`."
    )


def _is_record(is_file: Callable[[str], bool], cells: list[str]) -> bool:
    return len(cells) > 1 and any(map(is_file, cells))


def _entry(place: str, cells: list[str], columns: Columns, split: str) -> Entry:
    values = {role: cells[at] for role, at in columns.places.items()}
    name, label = values["file"], plain_label(values.get("label", ""))
    if columns.one_hot:
        marks = {key: plain_label(cells[at]) or "0" for key, at in columns.one_hot.items()}
        if odd := set(marks.values()) - {"0", "1"}:
            raise UserError(f"{place}: a class's column holds 0 or 1, not '{odd.pop()}'.")
        chosen = [key for key, mark in marks.items() if mark == "1" and key != UNLABELLED_CLASS]
        label, several = ", ".join(map(plain_label, chosen)), len(chosen) > 1
    else:
        several = bool(re.fullmatch(r'\{"choices".*\}|\[.*, .*\]', label))  # as JSON
    if several:
        raise UserError(f"{place}: {as_path(name)} has several labels ({label}). Give it one.")
    if re.search(r"[\x00-\x1f]", label):
        raise UserError(f"{place}: the label {label!r} has a control character in it.")
    given = values.get("split", "")
    if given and given.lower() not in SPLIT_NAMES:
        raise UserError(f"{place}: the split '{given}' is not train, val or test.")
    split = SPLIT_NAMES.get(given.lower(), split)
    group = group_of(values.get("group", ""))
    return Entry(name, label, b"", split, values.get("domain", ""), group)

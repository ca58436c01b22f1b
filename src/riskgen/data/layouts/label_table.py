"""A CSV of files and labels, with optional columns for split and domain."""

import re
import unicodedata
from collections import Counter
from pathlib import Path

from riskgen.data.listing import (
    SPLIT_NAMES,
    Entry,
    Listing,
    first_existing,
    folded,
    is_image,
    plain_label,
)
from riskgen.data.spreadsheet import Row, read_rows
from riskgen.errors import UserError, some
from riskgen.study.datasets import DatasetSpec

HEADINGS = {
    "file": ("file", "filename", "filepath", "path", "image", "imagepath", "imagefile", "img"),
    "label": ("label", "labels", "class", "classname", "category", "target"),
    "split": ("split", "set", "subset"),
    "domain": ("domain",),
}
MOST_SINGLE_CLASSES = 10
ROW_NUMBERS = re.compile(
    r"(image|img|file|photo|sample|row)?(id|idx|index|no|nr|number)|row|unnamed0"
)
MISSING = re.compile(r"|n/a|#n/a|nan|null|inf|#[\w/]+[!?]", re.IGNORECASE)


def label_table(path: Path, spec: DatasetSpec) -> Listing | None:
    table = first_existing(path, "labels.csv", "metadata.csv") if path.is_dir() else path
    if table is None or table.suffix.lower() not in (".csv", ".tsv", ".txt"):
        return None
    rows = read_rows(table, lambda cells: len(cells) > 1 and _names_an_image(cells))
    first = next((i for i, (_, cells) in enumerate(rows) if _names_an_image(cells)), None)
    if first is None:
        raise UserError(f"{table} names no image file. Give each file with its extension.")
    header, columns = _columns(table, rows[:first], rows[first][1], spec)

    entries = []
    for line, cells in rows[header + 1 :]:
        if header >= 0 and cells == rows[header][1]:
            continue  # tables that were pasted together
        values = {name: cells[at] if at < len(cells) else "" for name, at in columns.items()}
        outside = line < rows[first][0] or line == rows[-1][0]
        if outside and sum(map(bool, cells)) == 1 and not _names_an_image(cells):
            continue  # a note under the header or the table
        if any(cells[len(rows[header if header >= 0 else first][1]) :]):
            raise UserError(f"{table}, line {line}: too many cells. Quote those with a separator.")
        entries.append(_entry(table, line, values))

    spellings = Counter(entry.key for entry in entries)
    # "Cat" and "cat" are one class, under its commonest spelling.
    keys = {folded(key): key for key, _ in sorted(spellings.items(), key=lambda each: each[::-1])}
    entries = [entry._replace(key=keys[folded(entry.key)]) for entry in entries]
    if len({bool(entry.split) for entry in entries}) > 1:
        raise UserError(f"{table}: some rows have no split. Fill in all of them or none.")
    watched = [table, *(entry.content for entry in entries if isinstance(entry.content, Path))]
    words = [entry for entry in entries if not entry.key.removeprefix("-").isdecimal()]
    # An accountant's (1) is -1.
    bracketed = 0 < len(words) < len(entries) and all(
        re.fullmatch(r"\(\d+\)", k.key) for k in words
    )
    if bracketed or (len(words) == 1 and len(entries) > 2):
        # One stray word would turn the numbers into names, and so reorder the classes.
        raise UserError(f"{table}: {words[0].id} has the label '{words[0].key}' among numbers.")
    if len(keys) == len(entries) > MOST_SINGLE_CLASSES and not words and not spec.label_column:
        raise UserError(
            f"{table}: every image has a number of its own, so those are no labels. If they are, "
            "set `label_column`."
        )
    ordered = sorted(keys.values()) if words else sorted(keys.values(), key=int)
    return Listing(ordered, lambda: entries, watched)


def _names_an_image(cells: list[str]) -> bool:
    return any(is_image(cell.replace("\\", "/").rpartition("/")[2]) for cell in cells)


def _columns(
    table: Path, above: list[Row], record: list[str], spec: DatasetSpec
) -> tuple[int, dict[str, int]]:
    """Which row is the header, and which column holds what."""
    given = {"file": spec.file_column, "label": spec.label_column}
    wanted = HEADINGS | {name: (_plain(heading),) for name, heading in given.items() if heading}
    for row, (_, cells) in reversed(list(enumerate(above))):
        plain = [_plain(cell) for cell in cells]
        found = {
            name: [at for at, cell in enumerate(plain) if cell in headings]
            for name, headings in wanted.items()
        }
        if not spec.file_column:
            named = [at for at, cell in enumerate(record) if _names_an_image([cell])]
            found["file"] = named if len(named) == 1 else found["file"]
        if found["file"] and found["label"]:
            named = [at for at, cell in enumerate(record) if cell.lower() in SPLIT_NAMES]
            found["split"] = found["split"] or [at for at in named if at not in found["label"]]
            for name, places in found.items():
                if len(places) > 1:
                    both = some(cells[at] for at in places)
                    raise UserError(f"{table}: {both} could each be the {name}. Set {name}_column.")
            return row, {name: places[0] for name, places in found.items() if places}
    filled = [at for at, cell in enumerate(record) if cell]
    headings = {_plain(cell) for cell in above[-1][1]} if above else set()
    taken = headings & {*HEADINGS["split"], *HEADINGS["domain"]}
    if len(filled) == 2 and not any(given.values()) and not taken:
        file, label = sorted(filled, key=lambda at: not _names_an_image([record[at]]))
        heading = above[-1][1][label : label + 1] if above else []
        if heading and ROW_NUMBERS.fullmatch(_plain(heading[0])):
            raise UserError(
                f"{table} has no labels: its column '{heading[0]}' numbers the rows. If that is "
                "the label, set `label_column`."
            )
        return len(above) - 1, {"file": file, "label": label}
    raise UserError(
        f"{table}: cannot tell the label's column among {some(above[-1][1] if above else record)}. "
        "Call it `label`, or set `label_column`."
    )


def _plain(heading: str) -> str:
    return re.sub(r"\W|_", "", heading.casefold())


def _entry(table: Path, line: int, values: dict[str, str]) -> Entry:
    name, label, split = values["file"].replace("\\", "/"), values["label"], values.get("split", "")
    place = f"{table}, line {line}"
    spellings = (name, unicodedata.normalize("NFD", name), f"images/{name}")
    file = first_existing(table.parent, *spellings)
    if file is None or not file.is_file():
        raise UserError(f"{place}: there is no file '{name}' in {table.parent}.")
    if MISSING.fullmatch(label):
        raise UserError(f"{place}: {name} has no label.")
    if split and split.lower() not in SPLIT_NAMES:
        raise UserError(f"{place}: the split '{split}' is not train, val or test.")
    label = plain_label(label)
    return Entry(name, label, file, SPLIT_NAMES.get(split.lower(), ""), values.get("domain", ""))

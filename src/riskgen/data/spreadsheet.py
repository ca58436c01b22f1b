"""Tables as spreadsheets save them, and as they can safely open them."""

import csv
import io
import re
from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from zipfile import BadZipFile

import pandas as pd

from riskgen.data.listing import composed
from riskgen.errors import UserError, some

Row = tuple[int, list[str]]  # line number, cells


def read_rows(path: Path, is_record: Callable[[list[str]], bool]) -> list[Row]:
    """Return the non-empty rows, split at the separator that yields the most records."""
    if path.suffix.lower() == ".xlsx":
        return _sheet_rows(path, is_record)
    try:
        text = path.read_text(encoding="utf-8-sig")
        tables = {separator: _split(text, separator) for separator in ",;\t|"}
    except (OSError, UnicodeError, csv.Error) as error:
        raise UserError(f"{path} cannot be read ({error}). Save it as CSV UTF-8.") from None
    separator = max(tables, key=lambda k: sum(is_record(cells) for _, cells in tables[k]))
    for last_line, cells in tables[separator]:
        # A note may span lines. One that holds whole records has swallowed them.
        inner = [line for cell in cells for line in cell.splitlines()[1:]]
        if any(is_record(line.replace('"', "").split(separator)) for line in inner):
            raise UserError(
                f"{path}, line {last_line - len(inner)}: a quotation mark is not closed, so the "
                "rows after it would be lost."
            )
    return tables[separator]


def _sheet_rows(path: Path, is_record: Callable[[list[str]], bool]) -> list[Row]:
    """Return the rows of the one visible sheet that holds records."""
    import openpyxl

    sheets = {}
    try:
        with closing(openpyxl.load_workbook(path, read_only=True, data_only=True)) as book:
            for sheet in (each for each in book.worksheets if each.sheet_state == "visible"):
                sheet.reset_dimensions()  # some programs record a wrong size
                values = enumerate(sheet.iter_rows(values_only=True), 1)
                rows = [(line, list(map(_cell_text, cells))) for line, cells in values]
                sheets[sheet.title] = [(line, cells) for line, cells in rows if any(cells)]
    except (OSError, BadZipFile, KeyError, SyntaxError, ValueError) as error:
        raise UserError(f"{path} cannot be read ({error}). Save it as .xlsx or CSV.") from None
    records = {name: sum(is_record(cells) for _, cells in rows) for name, rows in sheets.items()}
    main = max(records, key=records.__getitem__, default="")
    if not records.get(main):
        return []
    # One stray match is no table, unless it stands under the same header.
    header = sheets[main][0][1]
    filled = [
        k for k, count in records.items() if count > 1 or (count and sheets[k][0][1] == header)
    ]
    if len(filled) > 1:
        raise UserError(f"{path} has rows in the sheets {some(filled)}. Put them all in one.")
    return sheets[main]


def _cell_text(value: object) -> str:
    whole = isinstance(value, float) and value.is_integer()
    return "" if value is None else _as_meant(f"{value:.0f}" if whole else str(value))


def _split(text: str, separator: str) -> list[Row]:
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
    rows = ((reader.line_num, [_as_meant(cell) for cell in cells]) for cells in reader)
    return [(line, cells) for line, cells in rows if any(cells)]


def _as_meant(cell: str) -> str:
    """Return a cell without padding, or the apostrophe that `inert` adds."""
    return re.sub(r"^'(?=[=+@-])", "", composed(cell).strip())


def inert(text: str) -> str:
    """Put an apostrophe before a text that a spreadsheet would run as a formula."""
    harmless = re.fullmatch(r"-|[+-]\d[\d.]*( \([^=(]*\))?", text)
    return (
        f"'{text}" if text.startswith(("=", "+", "-", "@", "\t", "\r")) and not harmless else text
    )


def without_formulas(rows: pd.DataFrame) -> pd.DataFrame:
    texts = [name for name in rows if rows[name].dtype == "str"]
    return rows.assign(**{str(name): rows[name].map(inert, na_action="ignore") for name in texts})

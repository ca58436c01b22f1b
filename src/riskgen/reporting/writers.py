"""A table as CSV and Markdown. In each, users' words stay words."""

import csv
import io
import re
from pathlib import Path

import pandas as pd

from riskgen.reporting.table import Table


def layout_file(table: Path) -> Path:
    """Where a table is kept with its headings intact, for the report and for charts."""
    return table.parents[1] / "work" / "tables" / table.with_suffix(".json").name


def read_table(table: Path) -> Table:
    return Table.model_validate_json(layout_file(table).read_bytes())


def inert(text: str) -> str:
    """A spreadsheet would run a cell that starts like a formula; an apostrophe stops that."""
    harmless = re.fullmatch(r"-|[+-]\d[\d.]*( \([^=(]*\))?", text)
    return (
        f"'{text}" if text.startswith(("=", "+", "-", "@", "\t", "\r")) and not harmless else text
    )


def without_formulas(rows: pd.DataFrame) -> pd.DataFrame:
    texts = [name for name in rows if rows[name].dtype == "str"]
    return rows.assign(**{str(name): rows[name].map(inert, na_action="ignore") for name in texts})


def as_csv(table: Table) -> str:
    grid = table.grid()
    if table.title.startswith("[Miniature]"):
        grid[0][0] += " [miniature]"
    buffer = io.StringIO()
    csv.writer(buffer, lineterminator="\n").writerows([map(inert, row) for row in grid])
    return buffer.getvalue()


def as_markdown(table: Table) -> str:
    def plain(text: str) -> str:
        return re.sub(r"([\\`*_\[\]<>|&~$])", r"\\\1", text).replace("\n", " ")

    header, *body = ("| " + " | ".join(map(plain, row)) + " |" for row in table.grid())
    rule = "|" + "---|" * len(table.stub) + "--:|" * len(table.columns)
    notes = [f"\n{plain(note)}" for note in table.notes]
    return "\n".join([f"**{plain(table.title)}**", "", header, rule, *body, *notes]) + "\n"

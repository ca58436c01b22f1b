"""Writes a table as CSV and Markdown, with users' words escaped so that they stay text."""

import csv
import io
import re
from pathlib import Path

from riskgen.data.spreadsheet import inert
from riskgen.steps.report.table import Table


def layout_file(table: Path) -> Path:
    """Return where a table is kept with its headings intact, for the report and for charts."""
    return table.parents[1] / "work" / "tables" / table.with_suffix(".json").name


def read_table(table: Path) -> Table:
    return Table.model_validate_json(layout_file(table).read_bytes())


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

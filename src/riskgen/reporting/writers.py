"""A table as CSV, Markdown and LaTeX. In each, users' words stay words."""

import csv
import io
import itertools
import re
import unicodedata
from pathlib import Path

import pandas as pd

from riskgen.reporting.table import Table, padded

LATEX = {
    **{symbol: f"\\{symbol}" for symbol in "&%$#_{}"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",
    "]": "{]}",
    "*": "{*}",
    "\n": " ",
    "±": r"$\pm$",
    "∞": r"$_\infty$",
    "λ": r"$\lambda$",
    "ε": r"$\epsilon$",
    "\N{MULTIPLICATION SIGN}": r"$\times$",
}
ACCENTS = {"\u0300": "`", "\u0301": "'", "\u0302": "^", "\u0303": "~", "\u0308": '"', "\u0327": "c"}


def layout_file(table: Path) -> Path:
    """Where a table is kept with its headings intact, for the report and for charts."""
    return table.parents[1] / "work" / "tables" / table.with_suffix(".json").name


def read_table(table: Path) -> Table:
    return Table.model_validate_json(layout_file(table).read_bytes())


def header_rows(table: Table) -> list[list[tuple[str, int]]]:
    """For each level of the column headings, its labels and how many columns each spans."""
    depth = max(map(len, table.columns))
    columns = [[""] * (depth - len(labels)) + list(labels) for labels in table.columns]
    return [
        [
            (key[-1], len(list(same)))
            for key, same in itertools.groupby(c[: level + 1] for c in columns)
        ]
        if level < depth - 1
        else [(each[-1], 1) for each in columns]
        for level in range(depth)
    ]


def _grid(table: Table) -> list[list[str]]:
    body = [
        padded(labels, len(table.stub)) + [str(entry) for entry in row]
        for labels, row in zip(table.rows, table.entries, strict=True)
    ]
    return [[*table.stub, *(" / ".join(labels) for labels in table.columns)], *body]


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
    grid = _grid(table)
    if table.title.startswith("[Miniature]"):
        grid[0][0] += " [miniature]"
    buffer = io.StringIO()
    csv.writer(buffer, lineterminator="\n").writerows([map(inert, row) for row in grid])
    return buffer.getvalue()


def as_markdown(table: Table) -> str:
    def plain(text: str) -> str:
        return re.sub(r"([\\`*_\[\]<>|&~$])", r"\\\1", text).replace("\n", " ")

    header, *body = ("| " + " | ".join(map(plain, row)) + " |" for row in _grid(table))
    rule = "|" + "---|" * len(table.stub) + "--:|" * len(table.columns)
    notes = [f"\n{plain(note)}" for note in table.notes]
    return "\n".join([f"**{plain(table.title)}**", "", header, rule, *body, *notes]) + "\n"


def latex_text(text: str) -> str:
    def spelled(character: str) -> str:
        if character in LATEX or character.isascii():
            return LATEX.get(character, character)
        letter, *marks = list(unicodedata.normalize("NFD", character))
        if letter.isascii() and len(marks) == 1 and marks[0] in ACCENTS:
            return f"\\{ACCENTS[marks[0]]}{{{letter}}}"
        return f"(U+{ord(character):04X})"  # pdfLaTeX would stop at it

    return "".join(map(spelled, unicodedata.normalize("NFC", text)))


def as_latex(table: Table) -> str:
    depth, levels = len(table.stub), header_rows(table)
    lines = []
    for level in levels:
        stub = table.stub if level is levels[-1] else [""] * depth
        cells = [rf"\multicolumn{{{span}}}{{c}}{{{latex_text(label)}}}" for label, span in level]
        lines.append(" & ".join([*map(latex_text, stub), *cells]) + r" \\")
    body = [" & ".join(map(latex_text, row)) + r" \\" for row in _grid(table)[1:]]
    return "\n".join(
        [
            r"% Needs \usepackage{booktabs,graphicx}",
            r"\begin{table}",
            r"\centering",
            rf"\caption{{{latex_text(' '.join([f'{table.title}.', *table.notes]))}}}",
            r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
            rf"\begin{{tabular}}{{{'l' * depth}{'r' * len(table.columns)}}}",
            *(r"\toprule", *lines, r"\midrule", *body, r"\bottomrule"),
            r"\end{tabular}}",
            "\\end{table}\n",
        ]
    )

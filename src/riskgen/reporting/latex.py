"""A table as LaTeX that needs only booktabs and graphicx. Users' words stay words."""

import itertools
import re
import unicodedata

from riskgen.reporting.table import Table

# More columns than this would be shrunk past reading in one column of a two-column page.
MOST_NARROW_COLUMNS = 5
GREEK = (
    "alpha beta gamma delta epsilon zeta eta theta iota kappa lambda mu nu xi pi rho sigma tau "
    "upsilon phi chi psi omega Gamma Delta Theta Lambda Xi Pi Sigma Phi Psi Omega"
)
MATH = {
    **dict(zip("αβγδεζηθικλμνξπρστυφχψωΓΔΘΛΞΠΣΦΨΩ", GREEK.split(), strict=True)),
    "±": "pm",
    "≤": "leq",
    "≥": "geq",
    "≈": "approx",
    "≠": "neq",
    "·": "cdot",
    "↑": "uparrow",
    "↓": "downarrow",
    "→": "rightarrow",
    "←": "leftarrow",
    "\N{MULTIPLICATION SIGN}": "times",
    "\N{SCRIPT SMALL L}": "ell",
}
SYMBOLS = {
    **{symbol: f"\\{symbol}" for symbol in "&%$#_{}"},
    **{symbol: f"{{{symbol}}}" for symbol in "[]*"},
    **{symbol: f"$\\{name}$" for symbol, name in MATH.items()},
    **{symbol: f"$_{digit}$" for digit, symbol in enumerate("₀₁₂₃₄₅₆₇₈₉")},
    **{symbol: f"$^{digit}$" for digit, symbol in enumerate("⁰¹²³⁴⁵⁶⁷⁸⁹")},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "\n": " ",
    "∞": r"$_\infty$",
    "\N{EN DASH}": "--",
    "\N{RIGHT SINGLE QUOTATION MARK}": "'",
}
ACCENTS = {"\u0300": "`", "\u0301": "'", "\u0302": "^", "\u0303": "~", "\u0308": '"', "\u0327": "c"}


def latex_text(text: str) -> str:
    def spelled(character: str) -> str:
        if character in SYMBOLS or character.isascii():
            return SYMBOLS.get(character, character)
        letter, *marks = list(unicodedata.normalize("NFD", character))
        if letter.isascii() and len(marks) == 1 and marks[0] in ACCENTS:
            return f"\\{ACCENTS[marks[0]]}{{{letter}}}"
        return f"(U+{ord(character):04X})"  # pdfLaTeX would stop at it

    return "".join(map(spelled, unicodedata.normalize("NFC", text)))


def as_latex(table: Table) -> str:
    wide = len(table.stub) + len(table.columns) > MOST_NARROW_COLUMNS
    environment = "table*" if wide else "table"
    body = [" & ".join(map(latex_text, row)) + r" \\" for row in table.grid()[1:]]
    return "\n".join(
        [
            r"% Needs \usepackage{booktabs,graphicx}",
            rf"\begin{{{environment}}}",
            r"\centering",
            rf"\caption{{{latex_text(table.title)}.}}",
            rf"\label{{tab:{re.sub(r'[^A-Za-z0-9.+_-]+', '-', table.name)}}}",
            r"\smallskip",
            r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
            rf"\begin{{tabular}}{{{'l' * len(table.stub)}{'r' * len(table.columns)}}}",
            *(r"\toprule", *_headings(table), r"\midrule", *body, r"\bottomrule"),
            r"\end{tabular}}",
            rf"\par\smallskip{{\footnotesize {latex_text(' '.join(table.notes))}\par}}",
            f"\\end{{{environment}}}\n",
        ]
    )


def _headings(table: Table) -> list[str]:
    lines, levels = [], table.header_rows()
    for level in levels:
        stub = table.stub if level is levels[-1] else [""] * len(table.stub)
        cells = [rf"\multicolumn{{{span}}}{{c}}{{{latex_text(label)}}}" for label, span in level]
        lines.append(" & ".join([*map(latex_text, stub), *cells]) + r" \\")
        before = itertools.accumulate((span for _, span in level), initial=len(stub))
        lines += [
            rf"\cmidrule(lr){{{at + 1}-{at + span}}}"
            for (label, span), at in zip(level, before, strict=False)
            if label and level is not levels[-1]
        ]
    return lines

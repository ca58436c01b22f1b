"""Writes a table as LaTeX that needs only booktabs and graphicx, and escapes users' words."""

import itertools
import re

from pylatexenc.latexencode import (
    RULE_DICT,
    UnicodeToLatexConversionRule,
    UnicodeToLatexEncoder,
    get_builtin_uni2latex_dict,
)

from riskgen.steps.report.table import Table

# More columns than this would be shrunk past reading in one column of a two-column page.
MOST_NARROW_COLUMNS = 5
# Most of pylatexenc's table needs further packages or font encodings. These characters need none:
# Latin and Greek letters, punctuation, raised and lowered digits, and the commonest signs.
PLAIN = re.compile(
    r"(?![«»ÐÞðþĄąĐđĘęĮįŉŊŋŲųΐ])"
    r"[\x00-\u017f\u0386-\u03ce\u2012-\u2019\u201c-\u201d\u2020-\u2034\u2070-\u2089"
    r"\u2190-\u2199\N{SCRIPT SMALL L}\N{MINUS SIGN}€™∈√≈≠≤≥]"
)
MATH = {"↑": r"\uparrow", "↓": r"\downarrow", "\N{MULTIPLICATION SIGN}": r"\times"}
SPELLINGS = {
    **{code: tex for code, tex in get_builtin_uni2latex_dict().items() if PLAIN.match(chr(code))},
    # After the end of a row, these would be read as its options.
    **{ord(symbol): f"{{{symbol}}}" for symbol in "[]*"},
    ord("|"): r"\textbar",
    **dict.fromkeys(map(ord, "\n\r\x7f"), " "),
    # The signs of our own headings. Their text forms come as bitmaps where cm-super is missing.
    **{ord(sign): f"${tex}$" for sign, tex in MATH.items()},
    ord("∞"): r"$_\infty$",  # as in L∞
}
_encoder = UnicodeToLatexEncoder(
    conversion_rules=[UnicodeToLatexConversionRule(RULE_DICT, SPELLINGS)],
    unknown_char_policy=lambda character: f"(U+{ord(character):04X})",  # pdfLaTeX would stop at it
    unknown_char_warning=False,
)
latex_text = _encoder.unicode_to_latex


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

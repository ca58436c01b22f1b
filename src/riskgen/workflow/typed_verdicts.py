"""Keeps the verdicts that people type into a study's own tables, which each run writes anew."""

from collections.abc import Iterable
from pathlib import Path

import pandas as pd

from riskgen.data.spreadsheet import without_formulas
from riskgen.data.verdicts import (
    MADE,
    REAL_TABLE,
    TYPED_FILE,
    Shown,
    Verdict,
    entries_of,
    given_files,
    has_verdict_column,
    read_reviews,
    read_verdicts,
    tables_to_type_in,
    verdicts_of,
)
from riskgen.errors import UserError
from riskgen.runtime.files import file_hash, write_text
from riskgen.study.config import RESULTS, Study

COLUMNS = ["sha256", "verdict", "kind", "label"]


def keep_typed_verdicts(study: Study) -> None:
    root = RESULTS / study.study
    typed: dict[str, str] = {}
    for table in tables_to_type_in(root):
        shown = Shown.read(root, table)
        if shown and shown.sha256 == file_hash(table):
            continue
        before = shown.verdicts if shown else read_verdicts(given_files(study.verdicts, root))
        for line, image, verdict in entries_of(table):
            if before.get(image) != verdict and typed.setdefault(image, verdict) != verdict:
                raise UserError(f"{table}, line {line}: this image is both accepted and rejected.")
    new = {image: (verdict, MADE, "") for image, verdict in typed.items()} | _on_real_images(root)
    file = root / TYPED_FILE
    kept = _by_image(verdicts_of(file)) if file.exists() else {}
    if not new.items() <= kept.items():
        rows = pd.DataFrame([(k, *each) for k, each in (kept | new).items()], columns=COLUMNS)
        write_text(file, without_formulas(rows).to_csv(index=False))


def _on_real_images(root: Path) -> dict[str, tuple[str, str, str]]:
    """Return the verdicts in the table of real images.

    riskgen writes that table with no verdicts, so any that it has are the user's.
    """
    table = root / REAL_TABLE
    if not table.exists() or not has_verdict_column(table):
        return {}
    read_reviews([table])  # which refuses verdicts that contradict each other
    return _by_image(verdicts_of(table))


def _by_image(verdicts: Iterable[Verdict]) -> dict[str, tuple[str, str, str]]:
    return {each.image: (each.verdict, each.kind, each.label) for each in verdicts}

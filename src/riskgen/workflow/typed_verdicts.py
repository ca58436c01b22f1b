"""Keeps the verdicts that people type into samples.csv or an export, which each run writes anew."""

from riskgen.data.verdicts import (
    TYPED_FILE,
    Shown,
    entries_of,
    given_files,
    read_verdicts,
    tables_to_type_in,
)
from riskgen.errors import UserError
from riskgen.runtime.files import file_hash, write_text
from riskgen.study.config import RESULTS, Study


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
    file = root / TYPED_FILE
    kept = read_verdicts([file]) if file.exists() else {}
    if not typed.items() <= kept.items():
        rows = [("sha256", "verdict"), *(kept | typed).items()]
        write_text(file, "".join(f"{image},{verdict}\n" for image, verdict in rows))

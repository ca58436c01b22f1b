"""A person's verdicts on images, as the report saves them or a spreadsheet saves them again."""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

import pandas as pd
from pydantic import BaseModel

from riskgen.data.listing import folded, plain_label
from riskgen.data.spreadsheet import read_rows
from riskgen.errors import UserError, some
from riskgen.runtime.files import file_hash, write_text
from riskgen.study.schema import local

ACCEPT, REJECT, RELABEL = "accept", "reject", "relabel"
REAL, MADE = "real", "made"
AS_IT_IS = ""  # the review of a real image that keeps its label
SPELLINGS = {
    **dict.fromkeys([ACCEPT, "accepted", "yes", "y", "true", "1"], ACCEPT),
    **dict.fromkeys([REJECT, "rejected", "no", "n", "false", "0"], REJECT),
    **dict.fromkeys([RELABEL, "relabelled", "relabeled"], RELABEL),
}
COLUMNS = ("sha256", "verdict")
OPTIONAL_COLUMNS = ("kind", "label")
TYPED_FILE, REAL_TABLE = "typed-verdicts.csv", "real_images.csv"
# A file without `kind` is about real images if it has any of these columns of REAL_TABLE.
OF_REAL_TABLE = {"split", "suggested_name", "suspicion", "suspect", "given_label_name", "reviewed"}


class Verdict(NamedTuple):
    line: int
    image: str
    verdict: str
    kind: str
    label: str
    file: str = ""


class Shown(BaseModel):
    """This records a table as riskgen wrote it, to tell what a person has typed into it since."""

    sha256: str
    verdicts: dict[str, str]

    @classmethod
    def record(cls, root: Path, table: Path, draft: Path, verdicts: dict[str, str]) -> None:
        shown = cls(sha256=file_hash(draft), verdicts=verdicts)
        write_text(cls._file(root, table), shown.model_dump_json())

    @classmethod
    def read(cls, root: Path, table: Path) -> "Shown | None":
        file = cls._file(root, table)
        return cls.model_validate_json(file.read_bytes()) if file.exists() else None

    @staticmethod
    def _file(root: Path, table: Path) -> Path:
        return root / "work" / "shown" / table.relative_to(root).with_suffix(".json")


def tables_to_type_in(root: Path) -> list[Path]:
    return [*root.glob("samples.csv"), *sorted(root.glob("failures/*/metadata.csv"))]


def given_files(names: Iterable[str], root: Path) -> list[Path]:
    """List the verdict files that are inputs.

    A study's own tables are no inputs: what is typed into them goes to a file of its own.
    """

    def is_own(file: Path) -> bool:
        within = file.is_relative_to(root.resolve())
        return within and (
            (file.parent == root.resolve() and file.name in ("samples.csv", REAL_TABLE))
            or file.match("failures/*/metadata.csv")
        )

    return [file for file in map(local, names) if not is_own(file.resolve())]


def verdict_files(names: Iterable[str], root: Path) -> list[Path]:
    return [*given_files(names, root), *root.glob(TYPED_FILE)]


def verdicts_in(rows: pd.DataFrame) -> dict[str, str]:
    return {
        k: verdict for k, verdict in zip(rows["sha256"], rows["verdict"], strict=True) if verdict
    }


def read_verdicts(files: Sequence[Path]) -> dict[str, str]:
    """Return the verdicts on made images, by each image's hash.

    So a verdict never passes to an image made in its place.
    """
    verdicts: dict[str, str] = {}
    for file in files:
        for line, image, verdict in entries_of(file):
            if verdicts.setdefault(image, verdict) != verdict:
                raise UserError(
                    f"{file}, line {line}: this image is both accepted and rejected. Look for "
                    f"{image[:12]} in {some(files)}."
                )
    return verdicts


def read_reviews(files: Sequence[Path]) -> dict[str, str | None]:
    """Return, by each real image's hash, its new class, AS_IT_IS, or None to leave it out."""
    reviews: dict[str, str | None] = {}
    for file in files:
        for line, image, verdict, kind, label, _ in verdicts_of(file):
            if kind != REAL:
                continue
            if verdict == RELABEL and not label:
                raise UserError(f"{file}, line {line}: relabel needs a class in the column label.")
            review = None if verdict == REJECT else label
            earlier = reviews.setdefault(image, review)
            if len({each and folded(plain_label(each)) for each in (earlier, review)}) > 1:
                raise UserError(
                    f"{file}, line {line}: this image has two verdicts that differ. Look for "
                    f"{image[:12]} in {some(files)}."
                )
    return reviews


def entries_of(file: Path) -> Iterable[tuple[int, str, str]]:
    """Yield the line, hash and verdict of each made image in a file.

    An image that shows another class does not deserve its label.
    """
    for line, image, verdict, kind, *_ in verdicts_of(file):
        if kind == MADE:
            yield line, image, ACCEPT if verdict == ACCEPT else REJECT


def verdicts_of(file: Path) -> Iterable[Verdict]:
    rows = read_rows(file, lambda cells: any(map(_is_hash, cells)) or _is_header(cells))
    start = next((at for at, (_, cells) in enumerate(rows) if _is_header(cells)), None)
    if start is None:
        raise UserError(f"{file} needs a header with the columns sha256 and verdict.")
    header: list[str] = []
    for line, cells in rows[start:]:
        place = f"{file}, line {line}"
        if _is_header(cells):  # again wherever files were pasted together
            header = [cell.lower() for cell in cells]
            for name in [*COLUMNS, *(OPTIONAL_COLUMNS if "kind" in header else ())]:
                if header.count(name) > 1:
                    raise UserError(f"{file} has two columns named {name}. Remove one.")
            continue
        record = dict(zip(header, cells, strict=False))
        image, verdict, kind = (record.get(name, "").lower() for name in (*COLUMNS, "kind"))
        if not verdict:
            continue
        if not _is_hash(image):
            raise UserError(f"{place}: '{image}' is not an image's sha256.")
        if verdict not in SPELLINGS:
            raise UserError(f"{place}: write accept or reject (or relabel), not '{verdict}'.")
        if kind not in ("", REAL, MADE):
            raise UserError(f"{place}: the kind is real or made, not '{kind}'.")
        verdict, label = SPELLINGS[verdict], record.get("label", "")
        if not kind and OF_REAL_TABLE.intersection(header):
            kind, label = REAL, label or _label_in_real_table(record, verdict)
        yield Verdict(line, image, verdict, kind or MADE, label, record.get("file", ""))


def _label_in_real_table(record: dict[str, str], verdict: str) -> str:
    """Take a class that was typed over the image's own. Accepting an unlabelled image takes the
    suggested class, as it does in the report.
    """
    shown = record.get("label_name", "")
    if not shown and verdict == ACCEPT:
        return record.get("suggested_name", "")
    return "" if shown == record.get("given_label_name", shown) else shown


def has_verdict_column(file: Path) -> bool:
    """Look only at the first lines, since a table of real images can be long."""
    with file.open("rb") as stream:
        return bool(
            re.search(rb"(?i)(^|[,;\t|\n])[ \"]*verdict[ \"]*[,;\t|\r\n]", stream.read(4096))
        )


def _is_header(cells: list[str]) -> bool:
    return set(COLUMNS) <= {cell.lower() for cell in cells}


def _is_hash(cell: str) -> bool:
    return bool(re.fullmatch(r"[0-9a-fA-F]{64}", cell))

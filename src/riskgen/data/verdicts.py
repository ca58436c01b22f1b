"""A person's verdicts on images, as the report saves them or a spreadsheet saves them again."""

import re
from collections.abc import Iterable
from pathlib import Path

from riskgen.data.spreadsheet import read_rows
from riskgen.errors import UserError

ACCEPT, REJECT = "accept", "reject"
SPELLINGS = {
    **dict.fromkeys([ACCEPT, "accepted", "yes", "y", "true", "1"], ACCEPT),
    **dict.fromkeys([REJECT, "rejected", "no", "n", "false", "0"], REJECT),
}
COLUMNS = ("sha256", "verdict")


def read_verdicts(files: Iterable[Path]) -> dict[str, str]:
    """By the image's hash, so that a verdict never passes to an image made in its place."""
    verdicts: dict[str, str] = {}
    for file in files:
        for line, image, verdict in _entries(file):
            if verdicts.setdefault(image, verdict) != verdict:
                raise UserError(f"{file}, line {line}: this image is both accepted and rejected.")
    return verdicts


def _entries(file: Path) -> Iterable[tuple[int, str, str]]:
    rows = read_rows(file, lambda cells: any(map(_is_hash, cells)) or _is_header(cells))
    start = next((at for at, (_, cells) in enumerate(rows) if _is_header(cells)), None)
    if start is None:
        raise UserError(f"{file} needs a header with the columns sha256 and verdict.")
    header = [cell.lower() for cell in rows[start][1]]
    if any(header.count(name) > 1 for name in COLUMNS):
        raise UserError(f"{file} has two columns named sha256 or verdict. Remove one.")
    for line, cells in rows[start + 1 :]:
        record = dict(zip(header, map(str.lower, cells), strict=False))
        image, verdict = (record.get(name, "") for name in COLUMNS)
        if not verdict or _is_header(cells):
            continue
        if not _is_hash(image):
            raise UserError(f"{file}, line {line}: '{image}' is not an image's sha256.")
        if verdict not in SPELLINGS:
            raise UserError(f"{file}, line {line}: write accept or reject, not '{verdict}'.")
        yield line, image, SPELLINGS[verdict]


def _is_header(cells: list[str]) -> bool:
    return set(COLUMNS) <= {cell.lower() for cell in cells}


def _is_hash(cell: str) -> bool:
    return bool(re.fullmatch(r"[0-9a-fA-F]{64}", cell))

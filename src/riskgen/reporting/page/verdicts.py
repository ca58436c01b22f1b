"""The verdicts that the page starts from, and the name under which a browser keeps new ones."""

import secrets
import time
from pathlib import Path
from typing import Any

from riskgen.data.verdicts import MADE, verdicts_of
from riskgen.reporting.page.made import Made
from riskgen.runtime.files import write_text
from riskgen.runtime.seeds import fingerprint


def review_state(files: list[Path], root: Path) -> dict[str, Any]:
    """What scripts/verdicts.js needs."""
    applied = {
        f"{each.kind}/{each.image}": {
            "verdict": each.verdict,
            "label": each.label,
            "file": each.file,
        }
        for file in files
        for each in verdicts_of(file)
    }
    return {"report": _identity(root), "written": time.time(), "applied": applied}


def unmatched(files: list[Path], made: list[Made]) -> int:
    """How many verdicts on made images match none of the study's."""
    images = {each.image for file in files for each in verdicts_of(file) if each.kind == MADE}
    return len(images.difference(*(each.records()["sha256"] for each in made if images)))


def _identity(root: Path) -> str:
    """The same for each run in this folder, and for no other study, whatever its name or path."""
    if not (file := root / "work" / "report-id.txt").exists():
        write_text(file, secrets.token_hex(16))
    return fingerprint(file.read_text("utf-8"), root.resolve())[:16]

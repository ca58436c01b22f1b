"""The verdicts that the page starts from, and the name under which a browser keeps new ones."""

import secrets
import time
from collections import defaultdict
from pathlib import Path
from typing import Any

from riskgen.data.dataset import Dataset
from riskgen.data.verdicts import MADE, REAL, verdicts_of
from riskgen.errors import some
from riskgen.runtime.files import write_text
from riskgen.runtime.seeds import fingerprint
from riskgen.steps import jobs
from riskgen.steps.report.page.made import Made

LAPSED = {
    MADE: "{} of your verdicts match no image of this study ({}). An image that is made again "
    "needs a new verdict.",
    REAL: "{} of your verdicts on real images match no image of this study, so they are not "
    "applied ({}). A file that was edited or saved again needs a new verdict.",
}
UNMARKED = (
    "{} of your verdicts are on real images, and are not applied ({}). Give their file a column "
    "`kind` that says real."
)


def review_state(files: list[Path], root: Path) -> dict[str, Any]:
    """Return what scripts/verdicts.js needs."""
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


def about_unmatched(job: jobs.Report, made: list[Made]) -> list[str]:
    """Say which verdicts changed nothing, because no image of their kind has their hash."""
    if not (given := {k.image: k for file in job.verdicts for k in verdicts_of(file)}):
        return []
    datasets = [Dataset.load(folder) for folder in {model.data for model in job.models.values()}]
    real = {
        k for data in datasets for rows in (data.table, data.unlabelled) for k in rows["sha256"]
    }
    known = {REAL: real, MADE: {k for each in made for k in each.records()["sha256"]}}
    lapsed = defaultdict(list)
    for each in given.values():
        if each.image not in known[each.kind]:
            cause = UNMARKED if each.image in real else LAPSED[each.kind]
            lapsed[cause].append(each.file or each.image[:12])
    return [cause.format(len(names), some(names, 3)) for cause, names in lapsed.items()]


def _identity(root: Path) -> str:
    """Return an id that each run in this folder shares, and no other study of any name or path."""
    if not (file := root / "work" / "report-id.txt").exists():
        write_text(file, secrets.token_hex(16))
    return fingerprint(file.read_text("utf-8"), root.resolve())[:16]

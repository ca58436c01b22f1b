"""The data behind the report's gallery. gallery.js shows a page of it at a time."""

import os
from pathlib import Path
from typing import Any

import pandas as pd

from riskgen.reporting.findings import Finding
from riskgen.reporting.pictures import embedded_file

MOST_LISTED = 50_000
# These travel with the page. The others are shown from their files beside it.
MOST_EMBEDDED = 2000


def gallery_of(findings: list[Finding], verdicts: dict[str, str], root: Path) -> dict[str, Any]:
    total, sets = sum(len(each.records()) for each in findings), []
    embedded = MOST_EMBEDDED // max(1, len(findings))
    for finding in findings:
        rows = finding.records().sort_values("failure", ascending=False, kind="stable")
        rows = rows[: max(1, len(rows) * MOST_LISTED // total)]
        no_class = len(finding.load_dataset(finding.result.data).card.classes)
        folder = Path(rows["file"].iloc[0]).parent
        unweighed = (rows["judge"] == rows["label"]).fillna(False) & ~rows["weighed"]
        used = sorted({*rows["label"], *rows["prediction"], *rows["judge"].dropna()})
        sets.append(
            {
                "title": finding.title,
                "method": finding.result.method,
                "control": finding.is_control,
                "names": {int(k): finding.names[k] for k in used if k < len(finding.names)},
                "folder": folder.relative_to(root).as_posix(),
                "file": [os.path.relpath(file, folder) for file in rows["file"]],
                "pictures": [embedded_file(file) for file in rows["file"][:embedded]],
                "judge": [_answer(each, no_class) for each in rows["judge"].mask(unweighed)],
                "already_wrong": (rows["source_prediction"] != rows["label"])
                .fillna(False)
                .tolist(),
            }
            | rows[["stays_wrong"]].astype(bool).to_dict("list")
            | rows[["sample_id", "sha256", "label", "prediction", "copy_of"]].to_dict("list")
        )
    return {"sets": sets, "total": total, "verdicts": verdicts}


def _answer(judge: Any, no_class: int) -> int | None:
    """-1 for an answer that is none of the dataset's classes."""
    return None if pd.isna(judge) else -1 if judge >= no_class else int(judge)

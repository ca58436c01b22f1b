"""report.html: one page that needs no other file and no network."""

import base64
import io
import json
from pathlib import Path
from typing import Any

import pandas as pd
from jinja2 import Environment, PackageLoader, StrictUndefined
from PIL import Image

from riskgen.evaluation.measures import rate
from riskgen.reporting.records import read_measures, target_records
from riskgen.reporting.tables import MINIATURE, find_figure, padded
from riskgen.reporting.writers import header_rows, read_table
from riskgen.study import jobs
from riskgen.study.config import DEFENDED, MethodRow
from riskgen.study.pilot import Pilot

GRID_IMAGES = 20
GRID_BUDGET = 600
THUMBNAIL = 160


def render_report(job: jobs.Report) -> str:
    pages = Environment(
        loader=PackageLoader("riskgen.reporting"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    shown = max(4, min(GRID_IMAGES, GRID_BUDGET // max(1, len(job.results))))
    provenance = json.loads(job.provenance.read_bytes())
    return pages.get_template("report.html").render(
        study=job.study,
        miniature=MINIATURE if job.miniature else None,
        findings=[_finding(result, job, shown) for result in job.results],
        rows=dict(map(_as_run, job.results)),
        judges={name: _judge_accuracy(file) for name, file in job.judges.items()},
        tables=[read_table(table) for table in job.tables],
        figures={title: _data_url(file.read_bytes(), "png") for title, file in job.figures.items()},
        provenance=provenance,
        provenance_text=json.dumps(provenance, indent=1, ensure_ascii=False),
        header_rows=header_rows,
        padded=padded,
    )


def _as_run(result: jobs.Result) -> tuple[str, MethodRow]:
    name = f"{result.experiment}: {result.method}"
    if result.pilot:
        return f"{name} on {result.target}", result.row.changed(**Pilot.read(result.pilot).chosen)
    return name, result.row


def _finding(result: jobs.Result, job: jobs.Report, shown: int) -> dict[str, Any]:
    records = target_records(result, job.classifiers[result.target])
    controls = [
        other
        for other in job.results
        if (other.experiment, other.target) == (result.experiment, result.target)
        and other.row.method == result.row.info.control
    ]
    recipe = result.row.settings.model_dump().get("recipe")
    controls.sort(key=lambda other: other.row.settings.model_dump().get("recipe") != recipe)
    return {
        "result": result,
        "recipe": recipe,
        "is_control": result.row.method in ("unguided", "reconstruction"),
        **_rates(result),
        "control": {"name": controls[0].method, **_rates(controls[0])} if controls else None,
        "pilot": result.pilot and Pilot.read(result.pilot),
        "cautions": _cautions(records),
        "samples": [_sample(row) for row in records[:shown].to_dict("records")],
    }


def _rates(result: jobs.Result) -> dict[str, Any]:
    measures = read_measures(result.measures)
    rates = {each: find_figure(measures, result.target, each) for each in ("error", "verified")}
    return rates | {"defended": find_figure(measures, result.target + DEFENDED, "error")}


def _cautions(records: pd.DataFrame) -> list[str]:
    screening, total = records["screening"].value_counts(), len(records)
    cautions = []
    if "skipped" in screening:
        cautions.append("Screening was skipped: the validation images were all right or all wrong.")
    if filled := screening.get("best draw"):
        cautions.append(
            f"Screening accepted no draw for {filled} of {total}; they use the riskiest."
        )
    if stalled := int((records["zero_gradients"] > 0).sum()):
        cautions.append(f"The gradient was zero at least once for {stalled} of {total} images.")
    return cautions


def _sample(row: dict[Any, Any]) -> dict[str, Any]:
    verdict = "correct"
    if row["prediction"] != row["label"]:
        kept = None if pd.isna(row["judge"]) else row["judge"] == row["label"]
        verdict = {True: "verified", False: "rejected", None: "unjudged"}[kept]
    return row | {
        "image": _thumbnail(row["file"]),
        "source": _thumbnail(row["source_file"]) if row["source_file"] else None,
        "verdict": verdict,
    }


def _judge_accuracy(file: Path) -> Any:
    records = pd.read_parquet(file)
    return rate("", "accuracy", records["prediction"] == records["label"])


def _thumbnail(file: str) -> str:
    with Image.open(file) as image:
        image.thumbnail((THUMBNAIL, THUMBNAIL))
        buffer = io.BytesIO()
        image.save(buffer, "WEBP", lossless=max(image.size) < THUMBNAIL, quality=85)
    return _data_url(buffer.getvalue(), "webp")


def _data_url(content: bytes, kind: str) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"

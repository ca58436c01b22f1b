"""The study's records in one place: samples.csv, retraining.csv, the summary and provenance."""

import json
import platform
from importlib.metadata import version
from pathlib import Path
from typing import Any

import pandas as pd

from riskgen.data.dataset import Dataset
from riskgen.data.spreadsheet import without_formulas
from riskgen.data.verdicts import Shown, verdicts_in
from riskgen.models.cards import BackboneCard, ClassifierCard
from riskgen.runtime.files import content_hash
from riskgen.runtime.secrets import without_secrets
from riskgen.steps import jobs
from riskgen.steps.context import Context
from riskgen.steps.report.records import retraining_records, sample_records
from riskgen.steps.report.summary import summary_of
from riskgen.study.pilot import Pilot

FORMAT_VERSION = 2
PACKAGES = (
    *("riskgen", "snakemake", "torch", "torchvision", "diffusers", "transformers", "timm"),
    *("open_clip_torch", "clean-fid", "pyautoattack", "numpy", "pandas", "pillow", "scipy"),
)
SAMPLE_COLUMNS = [
    *("experiment", "method", "target", "sample_id", "file", "source_id", "label", "classifier"),
    *("prediction", "judge", "psnr", "linf", "seconds", "ssim", "recipe", "label_name"),
    *("prediction_name", "source_file", "screening", "zero_gradients", "sha256"),
    *("verdict", "verified", "copy_of", "lasting", "shared", "source_prediction"),
    *("condition", "severity"),
]


def collect_samples(job: jobs.CollectSamples, context: Context) -> None:
    root = f"{context.output.parent}/"
    shown: dict[str, str] = {}
    with context.draft.open("w", encoding="utf-8", newline="") as stream:
        pd.DataFrame(columns=SAMPLE_COLUMNS).to_csv(stream, index=False)
        for result in job.results:
            rows = sample_records(result, job.classifiers).reindex(columns=SAMPLE_COLUMNS)
            for column in ("file", "source_file"):
                rows[column] = rows[column].str.removeprefix(root)
            without_formulas(rows).to_csv(stream, index=False, header=False)
            shown |= verdicts_in(rows)
    Shown.record(context.output.parent, context.output, context.draft, shown)


def collect_retraining(job: jobs.CollectRetraining, context: Context) -> None:
    without_formulas(retraining_records(job.runs)).to_csv(context.draft, index=False)


def summarise(job: jobs.Summarise, context: Context) -> None:
    context.draft.write_text(summary_of(job).model_dump_json(indent=1), encoding="utf-8")


def provenance(job: jobs.Provenance, context: Context) -> None:
    used = (pd.read_parquet(each, columns=["hardware"])["hardware"] for each in job.manifests)
    record = {
        "format_version": FORMAT_VERSION,
        "study": job.study,
        "chosen_by_pilots": {name: Pilot.read(file).chosen for name, file in job.pilots.items()},
        "packages": {"python": platform.python_version()} | {k: version(k) for k in PACKAGES},
        "hardware": sorted({name for names in used for name in names}),
        "platform": platform.platform(),
        "datasets": {
            name: Dataset.read_card(folder).model_dump(include={"sha256", "counts", "notes"})
            for name, folder in job.datasets.items()
        },
        "classifiers": {name: _classifier(folder) for name, folder in job.classifiers.items()},
        "backbones": {name: _backbone(folder) for name, folder in job.backbones.items()},
        "own_code_sha256": {str(file): content_hash(file) for file in job.code},
    }
    context.draft.write_text(
        json.dumps(without_secrets(record), indent=1, ensure_ascii=False), encoding="utf-8"
    )


def _classifier(folder: Path) -> dict[str, object]:
    card = ClassifierCard.read(folder)
    weights = card.network.weights or card.network.origin
    left_out: dict[str, Any] = {
        "name": True,
        "watched": True,
        "naming": {"others", "labels"},
        "class_names": True,
        "conventions": {"columns"},
    }
    described = card.model_dump(mode="json", exclude=left_out)
    return (
        described
        | {"weights_sha256": weights and content_hash(weights)}
        | _revision(card.network.origin)
    )


def _backbone(folder: Path) -> dict[str, object]:
    card = BackboneCard.read(folder)
    return card.model_dump(mode="json", exclude={"folder", "additions"}) | _revision(card.folder)


def _revision(folder: Path | None) -> dict[str, object]:
    file = folder and folder / "origin.json"
    return {"hub": json.loads(file.read_bytes())} if file and file.exists() else {}

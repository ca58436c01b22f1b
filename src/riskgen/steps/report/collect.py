"""Writes summary.json and provenance.json."""

import json
import platform
from importlib.metadata import version
from pathlib import Path
from typing import Any

import pandas as pd

from riskgen.data.dataset import Dataset
from riskgen.models.cards import BackboneCard, ClassifierCard
from riskgen.runtime.files import content_hash
from riskgen.runtime.secrets import without_secrets
from riskgen.steps import jobs
from riskgen.steps.context import Context
from riskgen.steps.report.summary import summary_of
from riskgen.study.pilot import Pilot

FORMAT_VERSION = 2
PACKAGES = (
    *("riskgen", "snakemake", "torch", "torchvision", "diffusers", "transformers", "timm"),
    *("open_clip_torch", "clean-fid", "pyautoattack", "numpy", "pandas", "pillow", "scipy"),
)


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

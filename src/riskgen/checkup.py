"""`riskgen check`: rehearses a study on a few images, in a folder that is thrown away."""

import resource
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

import pandas as pd
import torch

from riskgen.data.dataset import Dataset
from riskgen.errors import UserError
from riskgen.models.cards import ClassifierCard
from riskgen.planning.assets import Assets
from riskgen.planning.plan import make_plan
from riskgen.planning.targets import asked_for
from riskgen.runtime.terminal import duration
from riskgen.stages.context import run_job
from riskgen.study import jobs
from riskgen.study.config import RESULTS, Compute, Study
from riskgen.study.pilot import most_pilot_images

SAMPLE_IMAGES = 400
TRAINING_STEPS = 4


class Rehearsal:
    """Runs a study's jobs in this process, cut down. Only downloads are real and are kept."""

    def __init__(self, study: Study, untrained: bool = False, files: Sequence[str] = ()) -> None:
        self._folder = tempfile.TemporaryDirectory(prefix="riskgen-")
        plan = make_plan(study, Path(self._folder.name))
        targets = asked_for(plan.graph, files)
        if len(targets) < len(files):
            raise UserError(f"Name this study's files, like {RESULTS / study.study}/report.html")
        plan.graph.check(targets or plan.targets)
        self.needed = set(plan.graph.needed(targets or plan.targets))
        self.graph, self.assets = plan.graph, Assets(study, plan.graph)
        self.compute = Compute(**study.model_dump(include=set(Compute.model_fields)))
        self.steps = 1 if untrained else TRAINING_STEPS
        self.seconds: dict[Path, float] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._folder.cleanup()

    def run(self, output: Path, job: jobs.Job | None = None) -> Path:
        job = job or self._cut_down(self.graph.nodes[output].job)
        if not output.exists():
            for path in job.paths():
                if path in self.graph.nodes:
                    self.run(path)
            if isinstance(job, jobs.Download):
                print(f"Downloading {job.name}", flush=True)
            started = time.perf_counter()
            run_job(job, output, self.compute)
            self.seconds[output] = time.perf_counter() - started
        return output

    def _cut_down(self, job: jobs.Job) -> jobs.Job:
        changes: dict[str, Any] = {}
        if isinstance(job, jobs.Index):
            changes = {"sample": SAMPLE_IMAGES}
        elif isinstance(job, jobs.Prepare):
            changes = {"most_steps": self.steps}
        elif isinstance(job, jobs.TrainBackbone):
            changes = {"settings": job.settings.model_copy(update={"steps": 1})}
        elif isinstance(job, jobs.Predict):
            trained = ClassifierCard.read(self.run(job.classifier)).trained_here
            changes = {"min_accuracy": 0.0} if trained else {}
        elif isinstance(job, jobs.Screen | jobs.PickSources):
            key = "count" if isinstance(job, jobs.PickSources) else "per_category"
            changes = {key: min(64, getattr(job, key))}
        return job.model_copy(update=changes)


def check_study(study: Study, files: Sequence[str]) -> None:
    with Rehearsal(study, files=files) as rehearsal:
        for name in study.datasets:
            if rehearsal.assets.dataset(name) not in rehearsal.needed:
                continue
            card = Dataset.read_card(rehearsal.run(rehearsal.assets.dataset(name)))
            print(
                f"Dataset {name}: {card.listed} images in {len(card.labels)} classes; "
                f"read {sum(card.counts.values())} of them.",
                flush=True,
            )
        for name in study.classifiers:
            if rehearsal.assets.classifier(name) in rehearsal.needed:
                print(f"Classifier {name}: {_classifier(rehearsal, name)}", flush=True)
        shards = defaultdict(list)
        for output, node in rehearsal.graph.of_rule("generate", "attack").items():
            assert isinstance(node.job, jobs.Shard)
            if output in rehearsal.needed:
                shards[node.job.store].append((output, node.job))
        total = sum(_method(rehearsal, each) for each in shards.values())
        for output, node in rehearsal.graph.of_rule("download").items():
            wanted = output in rehearsal.needed and not output.exists()
            if wanted and isinstance(node.job, jobs.Download):
                print(f"Still to be downloaded: {node.job.name}")
    print(
        f"The study should work. Its images take roughly {duration(total)} here, before training "
        f"and scoring. Peak memory in these trials: {_peak_memory()}."
    )


def _classifier(rehearsal: Rehearsal, name: str) -> str:
    output = rehearsal.assets.predictions(name)
    records, job = pd.read_parquet(rehearsal.run(output)), rehearsal.graph.nodes[output].job
    assert isinstance(job, jobs.Predict)
    gradients = "; gradients flow" if job.needs_gradients else ""
    if ClassifierCard.read(job.classifier).trained_here:
        return f"will be trained, so it has no accuracy yet; training starts{gradients}."
    right = (records["label"] == records["prediction"]).sum()
    return f"{right} of {len(records)} clean images right; the class order fits{gradients}."


def _method(rehearsal: Rehearsal, shards: list[tuple[Path, jobs.Shard]]) -> float:
    """Times one shortened batch, and returns the seconds that all the shards would take."""
    output, job = shards[0]
    shorter, factor = job.row.settings.shortened(bool(job.purifier))
    row = job.row.changed(**shorter)
    changes: dict[str, Any] = {"row": row, "pilot": None, "one_batch": True}
    if job.purifier:
        changes["purifier"] = job.purifier.model_copy(update={"t": 1})
        factor *= job.purifier.t
    if job.per_category:
        changes["per_category"] = min(64, job.per_category)
    manifest = pd.read_parquet(rehearsal.run(output, job.model_copy(update=changes)))
    each = float(manifest["seconds"].mean()) * factor
    count = sum(shard.planned or 0 for _, shard in shards)
    total = each * (count + (most_pilot_images(job.row) if job.pilot else 0))
    images = f"{'up to ' if job.sources else ''}{count}{' and the pilot' if job.pilot else ''}"
    target = f" on {ClassifierCard.read(job.classifier).name}" if job.classifier else ""
    print(
        f"Method {job.row.method}{target}: about {each:.2g} s an image, "
        f"{duration(total)} for {images}.",
        flush=True,
    )
    return total


def _peak_memory() -> str:
    # Linux counts in kilobytes and macOS in bytes.
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (
        1 if sys.platform == "darwin" else 1024
    )
    gpu = (
        f", and {torch.cuda.max_memory_allocated() / 1e9:.1f} GB on the GPU"
        if torch.cuda.is_initialized()
        else ""
    )
    return f"{peak / 1e9:.1f} GB{gpu}"

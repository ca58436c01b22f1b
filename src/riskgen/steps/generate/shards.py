"""One shard of a method's images. It writes PNG files and a row per attempt, and scores nothing."""

import itertools
import logging
import time
from collections.abc import Container, Iterator
from pathlib import Path
from typing import Any

import pandas as pd

from riskgen.data.dataset import Dataset
from riskgen.data.images import encode_png
from riskgen.errors import UserError
from riskgen.methods.running import Proposed, Samples, propose
from riskgen.runtime.files import file_hash, remove
from riskgen.runtime.older_formats import former_identity
from riskgen.runtime.progress import Progress
from riskgen.runtime.seeds import fingerprint
from riskgen.runtime.store import ImageStore
from riskgen.steps import jobs
from riskgen.steps.context import Context
from riskgen.steps.generate.shard_models import load_models
from riskgen.steps.generate.shard_samples import shard_fingerprint, shard_samples
from riskgen.study.pilot import Pilot

log = logging.getLogger(__name__)


def run_shard(job: jobs.Shard, context: Context) -> None:
    if job.pilot:
        job = job.model_copy(update={"row": job.row.changed(**Pilot.read(job.pilot).chosen)})
    table, samples = shard_samples(job)

    def keys(identity: dict[str, Any]) -> dict[str, str]:
        shared = shard_fingerprint(job, identity)
        own = zip(samples.ids, table["input"], samples.labels, samples.prompts, strict=True)
        return {sample_id: fingerprint(shared, *each) for sample_id, *each in own}

    store, current = ImageStore(Path(job.store), job.start), keys(job.row.settings.identity)
    table["key"] = list(current.values())
    done, damaged_batches = store.stock(current)
    if len(done) < len(table):
        done = store.stock(keys(former_identity(job.row.settings))).intact | done
    log.info("%d of %d images are already there", len(done), len(table))
    progress = Progress(started=time.time(), total=len(table), done=len(done))
    progress.write(context.output)

    batches = _missing(job, samples, done, damaged_batches, context)
    for made in itertools.islice(batches, context.limits.batches):
        rows = table.iloc[list(made.positions)]
        records = rows[["sample_id", "key"]].assign(
            seconds=made.seconds + rows["screening_seconds"],
            zero_gradients=made.zero_gradients,
            undefined_gradients=made.undefined_gradients,
            hardware=context.hardware.name,
            notes=pd.Series(made.notes, rows.index),
        )
        is_new = ~rows["sample_id"].isin(done).to_numpy()
        new: list[Any] = records[is_new].to_dict("records")
        done |= store.add(new, [encode_png(picture) for picture in made.pixels[is_new]])
        log.info("%d of %d images, %.3g s each", len(done), len(table), made.seconds)
        progress.done, progress.made = len(done), progress.made + len(new)
        progress.seconds += made.seconds * len(rows)
        progress.write(context.output)

    columns = [
        "file",
        "sample_id",
        "sha256",
        "bytes",
        "seconds",
        "zero_gradients",
        "undefined_gradients",
        "hardware",
    ]
    made_table = pd.DataFrame(done.values(), columns=columns).astype({"sample_id": "str"})
    made_table = made_table.join(pd.DataFrame([each.get("notes", {}) for each in done.values()]))
    manifest = table.drop(columns=["input", "key", "screening_seconds"]).merge(
        made_table, on="sample_id"
    )
    manifest["undefined_gradients"] = manifest["undefined_gradients"].eq(True)
    if job.pilot:
        manifest["seconds"] += Pilot.read(job.pilot).seconds / _set_size(job)
    manifest.to_parquet(context.draft)


def verified_manifest(manifest: Path) -> pd.DataFrame:
    """Read a list of images, and stop if any of them has changed on disk."""
    table = pd.read_parquet(manifest)
    for file, expected in zip(map(Path, table["file"]), table["sha256"], strict=True):
        if not file.exists() or file_hash(file) != expected:
            remove(manifest)  # so that the workflow runs the job that made it
            raise UserError(f"{file} changed after it was made. Run again to restore it.")
    return table


def _set_size(job: jobs.Shard) -> int:
    return len(Dataset.read_card(job.data).labels) * (job.per_category or 1)


def _missing(
    job: jobs.Shard,
    samples: Samples,
    done: Container[str],
    damaged_batches: list[list[str]],
    context: Context,
) -> Iterator[Proposed]:
    """Make the images that the shard still lacks.

    Arithmetic depends on the batch in its last bits, so a lost image is made in its old one.
    """
    place = {sample_id: at for at, sample_id in enumerate(samples.ids)}
    if all(sample_id in done for sample_id in place):
        return
    hardware = context.hardware
    models = load_models(job, hardware)
    for ids in [*sorted(damaged_batches, key=len, reverse=True), None]:
        # `done` has grown by what was yielded so far.
        if missing := [each for each in ids or place if each not in done]:
            positions = [place[each] for each in ids or missing]
            yield from propose(job.row, models, samples, positions, job.seed, hardware)

"""One shard of a method's images. It writes PNG files and a row per attempt, and scores nothing."""

import logging
import time
from collections.abc import Container, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch

from riskgen.data.dataset import Dataset, Images
from riskgen.data.images import encode_png
from riskgen.methods.interface import Models
from riskgen.methods.purifier import Purifier
from riskgen.methods.running import Proposed, Samples, propose
from riskgen.methods.screening import sample_ids
from riskgen.models.cards import BackboneCard, ClassifierCard
from riskgen.models.classifier import Classifier
from riskgen.runtime.devices import Hardware
from riskgen.runtime.files import file_hash
from riskgen.runtime.progress import Progress
from riskgen.runtime.seeds import fingerprint
from riskgen.runtime.store import ImageStore
from riskgen.runtime.tensors import to_tensor
from riskgen.stages.context import Context
from riskgen.study import jobs
from riskgen.study.pilot import Pilot

log = logging.getLogger(__name__)


def run_shard(job: jobs.Shard, context: Context) -> None:
    if job.pilot:
        job = job.model_copy(update={"row": job.row.changed(**Pilot.read(job.pilot).chosen)})
    table, samples = shard_samples(job)
    settings, store = shard_fingerprint(job), ImageStore(Path(job.store))
    inputs = zip(table["input"], samples.labels, samples.prompts, strict=True)
    table["key"] = [fingerprint(settings, *each) for each in inputs]
    done, damaged_batches = store.stock(dict(zip(samples.ids, table["key"], strict=True)))
    log.info("%d of %d images are already there", len(done), len(table))
    progress = Progress(started=time.time(), total=len(table), done=len(done))
    progress.write(context.output)

    for made in _missing(job, samples, done, damaged_batches, context):
        rows = table.iloc[list(made.positions)]
        records = rows[["sample_id", "key"]].assign(
            seconds=made.seconds + rows["screening_seconds"],
            zero_gradients=made.zero_gradients,
            hardware=context.hardware.name,
        )
        is_new = ~rows["sample_id"].isin(done).to_numpy()
        new: list[Any] = records[is_new].to_dict("records")
        store.add(new, [encode_png(picture) for picture in made.pixels[is_new]])
        done |= {record["sample_id"]: record for record in new}
        log.info("%d of %d images, %.3g s each", len(done), len(table), made.seconds)
        progress.done, progress.made = len(done), progress.made + len(new)
        progress.seconds += made.seconds * len(rows)
        progress.write(context.output)
        if job.one_batch:
            break

    columns = ["sample_id", "sha256", "bytes", "seconds", "zero_gradients", "hardware"]
    made_table = pd.DataFrame(done.values(), columns=columns).astype({"sample_id": "str"})
    manifest = table.drop(columns=["input", "key", "screening_seconds"]).merge(
        made_table, on="sample_id"
    )
    manifest["file"] = [str(store.file(sample_id)) for sample_id in manifest["sample_id"]]
    manifest.to_parquet(context.draft)


def _missing(
    job: jobs.Shard,
    samples: Samples,
    done: Container[str],
    damaged_batches: list[list[str]],
    context: Context,
) -> Iterator[Proposed]:
    """Arithmetic depends on the batch in its last bits, so a lost image is made in its old one."""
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


def shard_samples(job: jobs.Shard) -> tuple[pd.DataFrame, Samples]:
    """The shard's rows, where `input` is a hash of what each sample starts from."""
    card = Dataset.read_card(job.data)
    if job.sources:
        table = pd.read_parquet(job.sources / jobs.MANIFEST)[job.start : job.stop].reset_index(
            drop=True
        )
        images = Images(table)
        table = table.drop(columns="bytes").rename(
            columns={"sha256": "input", "file": "source_file"}
        )
        table = table.assign(screening="", screening_seconds=0.0)

        def inputs(positions: Sequence[int]) -> torch.Tensor:
            return to_tensor(images[positions], torch.device("cpu"))

    else:
        table, embeds = _generated_rows(job, card.labels[job.start : job.stop])

        def inputs(positions: Sequence[int]) -> torch.Tensor:
            return torch.from_numpy(embeds[positions])

    labels = table["label"].tolist()
    prompts = [card.classes[label].prompt for label in labels]
    return table, Samples(table["sample_id"].tolist(), labels, prompts, inputs)


def _generated_rows(job: jobs.Shard, labels: list[int]) -> tuple[pd.DataFrame, np.ndarray]:
    rows = [
        (sample_id, position, label)
        for label in labels
        for position, sample_id in enumerate(sample_ids(label, job.per_category or 0))
    ]
    table = pd.DataFrame(rows, columns=["sample_id", "position", "label"])
    table = table.assign(source_id="", source_file="", screening="off", screening_seconds=0.0)
    table["input"] = ""
    embeds = np.zeros((len(table), 0), np.float32)
    if job.screened:
        with np.load(job.screened) as screened:
            at = pd.Index(screened["sample_id"]).get_indexer(pd.Index(table["sample_id"]))
            embeds = screened["embeds"][at]
            table["screening"] = screened["screening"][at]
            table["screening_seconds"] = screened["seconds"][at]
            table["input"] = str(screened["identity"])
    return table, embeds


def shard_fingerprint(job: jobs.Shard) -> str:
    """Of all that the shard's samples share and that changes them, by content and not by date."""
    target = ClassifierCard.read(job.classifier) if job.classifier else None
    return fingerprint(
        job.version,
        job.seed,
        job.row.method,
        job.row.settings.identity,
        *map(file_hash, job.code),
        target and target.sha256,
        target.conventions.cam_layer if target and job.row.settings.uses_gradcam else None,
        job.backbone and BackboneCard.read(job.backbone).sha256,
        job.text_embeds and str(np.load(job.text_embeds)["identity"]),
        job.purifier and (BackboneCard.read(job.purifier.backbone).sha256, job.purifier.t),
    )


def load_models(job: jobs.Shard, hardware: Hardware) -> Models:
    models = Models(purifier=load_purifier(job.purifier, hardware))
    if job.classifier:
        models.classifier = Classifier.load(job.classifier, hardware)
    if job.backbone:
        models.add_backbone(BackboneCard.read(job.backbone), hardware)
    if job.text_embeds:
        models.text_embeds = torch.tensor(np.load(job.text_embeds)["embeds"]).to(hardware.device)
    return models


def load_purifier(settings: jobs.Purify | None, hardware: Hardware) -> Purifier | None:
    if settings is None:
        return None
    from riskgen.models.ddpm import Ddpm

    return Purifier(Ddpm(BackboneCard.read(settings.backbone).folder, hardware), settings.t)

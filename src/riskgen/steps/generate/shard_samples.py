"""Lists the samples that a shard holds, and hashes all that decides their images."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import torch

from riskgen.data.dataset import Dataset
from riskgen.data.loader import Images
from riskgen.methods.running import Samples
from riskgen.models.cards import BackboneCard, ClassifierCard
from riskgen.runtime.files import file_hash
from riskgen.runtime.seeds import fingerprint
from riskgen.runtime.tensors import to_tensor
from riskgen.sources.interface import sample_ids
from riskgen.steps import jobs
from riskgen.steps.attack.sources import attacked_size
from riskgen.study.generators import QUICK_REVISION, Sampling


def shard_samples(job: jobs.Shard) -> tuple[pd.DataFrame, Samples]:
    """Return the shard's rows and samples. `input` is a hash of what each sample starts from."""
    card = Dataset.read_card(job.data)
    table = _attacked_rows(job) if job.sources else _generated_rows(job, card.labels)
    images = Images(pd.DataFrame({"file": table["source_file"]}))

    def inputs(positions: Sequence[int]) -> torch.Tensor:
        if table["source_file"].iloc[0]:
            return to_tensor(images[positions], torch.device("cpu"))
        if not job.screened:
            return torch.zeros(len(positions), 0)
        embeds = np.load(job.screened / "embeds.npy", mmap_mode="r")
        return torch.from_numpy(embeds[table.index[list(positions)]])

    labels = table["label"].tolist()
    prompts = [card.classes[label].prompt for label in labels]
    return table, Samples(table["sample_id"].tolist(), labels, prompts, inputs)


def _attacked_rows(job: jobs.Shard) -> pd.DataFrame:
    table = pd.read_parquet(str(job.sources))[job.start : job.stop].drop(columns="bytes")
    table = table.rename(columns={"sha256": "input", "file": "source_file"})
    return table.assign(screening="", screening_seconds=0.0)


def _generated_rows(job: jobs.Shard, labels: list[int]) -> pd.DataFrame:
    """Return a generator's rows, indexed by their place among all the chosen starts."""
    own = labels[job.start : job.stop]
    if job.screened:
        starts = pd.read_parquet(job.screened / "starts.parquet")
        return starts[starts["label"].isin(own)]
    rows = [
        (sample_id, position, label)
        for label in own
        for position, sample_id in enumerate(sample_ids(label, job.per_category or 0))
    ]
    return pd.DataFrame(rows, columns=["sample_id", "position", "label"]).assign(
        source_id="", source_file="", input="", screening="off", screening_seconds=0.0
    )


def shard_fingerprint(job: jobs.Shard, identity: dict[str, Any]) -> str:
    """Hash all that the shard's samples share and that changes them, by content and not by date."""
    target = ClassifierCard.read(job.classifier) if job.classifier else None
    version = job.row.info.version
    if job.sources and target:
        size = attacked_size(Dataset.read_card(job.data), target.conventions.view)
        version += job.row.settings.revision(size)
    if isinstance(job.row.settings, Sampling) and job.row.settings.steps is None:
        version += QUICK_REVISION
    return fingerprint(
        version,
        job.seed,
        job.row.method,
        identity,
        *map(file_hash, job.code),
        target and target.sha256,
        target.conventions.cam_layer if target and job.row.settings.uses_gradcam else None,
        job.backbone and BackboneCard.read(job.backbone).sha256_for(job.row),
        job.text_embeds and str(np.load(job.text_embeds)["identity"]),
        job.purifier and (BackboneCard.read(job.purifier.backbone).sha256, job.purifier.t),
        *(ClassifierCard.read(each).sha256 for each in (*job.other_targets, job.holder) if each),
    )

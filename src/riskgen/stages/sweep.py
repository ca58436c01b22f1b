"""From a `conditions` row's answers: where each condition breaks images, and spoils the label."""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from riskgen.data.loader import Images
from riskgen.errors import UserError
from riskgen.methods.conditions import under
from riskgen.models.classifier import Classifier, predicted
from riskgen.runtime.devices import Hardware, in_batches
from riskgen.runtime.noise import Noise
from riskgen.runtime.tensors import to_pixels, to_tensor
from riskgen.stages.context import Context
from riskgen.stages.heat_maps import small_maps
from riskgen.stages.shard_models import if_fitted
from riskgen.stages.sources import saved_sources
from riskgen.study import jobs
from riskgen.study.conditions import shown_name
from riskgen.study.image_limits import SWEEP_MAPS, SWEPT_IMAGES

# The label survives a severity if the judge keeps it on this share of the swept images.
SURVIVING = 0.75
SOURCE = ["source_id", "source_file", "label", "source_prediction"]


@torch.no_grad()
def sweep(job: jobs.SweepConditions, context: Context) -> None:
    hardware = context.hardware
    sources = pd.concat(map(pd.read_parquet, job.manifests)).query("position < @job.count")
    given = np.stack(sources["answers"].tolist())
    sources = sources.assign(source_prediction=given[:, 0]).reset_index(drop=True)
    severities = range(1, job.settings.severity + 1)
    grid = pd.MultiIndex.from_product([severities, job.settings.names], names=["severity", "name"])
    answers = sources[[*SOURCE, "sample_id"]].merge(grid.to_frame(index=False), "cross")
    answers["prediction"] = given[:, 1:].ravel()

    def altered(rows: pd.DataFrame) -> Tensor:
        files = Images(pd.DataFrame({"file": rows["source_file"]}))
        images = to_tensor(files[range(len(rows))], hardware.device)
        seeds = Noise.of(job.seed, rows["sample_id"].tolist(), hardware.device).seeds
        each = zip(images.split(1), rows["name"], rows["severity"], seeds, strict=True)
        return torch.cat(
            [under(x, name, level, [seed]) if level else x for x, name, level, seed in each]
        )

    survival = _survival(job, sources, altered, hardware)
    broken = answers.query("source_prediction == label != prediction")
    breaks = broken.drop_duplicates(["sample_id", "name"]).sort_values("severity", kind="stable")
    breaks = breaks.merge(survival[["name", "severity", "survives"]], "left")
    breaks["survives"] = breaks["survives"].ne(False)
    context.draft.mkdir()
    saved = _saved(job, breaks, altered, context)
    breaks = breaks.assign(file=saved["file"], sha256=saved["sha256"])
    for name, table in {"answers": answers, "survival": survival, "breaks": breaks}.items():
        table = table.assign(condition=table["name"].map(shown_name)).drop(columns="name")
        table.to_parquet(context.draft / f"{name}.parquet")


def _survival(
    job: jobs.SweepConditions,
    sources: pd.DataFrame,
    altered: Callable[[pd.DataFrame], Tensor],
    hardware: Hardware,
) -> pd.DataFrame:
    """From the harshest severity down: an image that keeps its label there keeps it below."""
    found = []
    if judge := if_fitted(job.judge, hardware):

        def keeps(rows: pd.DataFrame) -> np.ndarray:
            parts = in_batches(
                range(len(rows)),
                hardware.batch_size(judge.working_size),
                lambda at: predicted(judge(altered(rows.iloc[list(at)]))).tolist(),
            )
            return rows["label"].to_numpy() == [each for part in parts for each in part]

        sample = sources[:SWEPT_IMAGES].assign(name="", severity=0)
        sample = sample[keeps(sample)]
        for name in job.settings.names if len(sample) else ():
            lost = sample
            for severity in range(job.settings.severity, 0, -1):
                lost = lost[~keeps(lost.assign(name=name, severity=severity))]
                found.append((name, severity, len(sample) - len(lost), len(sample)))
    table = pd.DataFrame(found[::-1], columns=["name", "severity", "kept", "judged"])
    table = table.astype({"name": "str", "severity": int, "kept": int, "judged": int})
    return table.assign(survives=table["kept"] >= SURVIVING * table["judged"])


def _saved(
    job: jobs.SweepConditions,
    breaks: pd.DataFrame,
    altered: Callable[[pd.DataFrame], Tensor],
    context: Context,
) -> pd.DataFrame:
    """Save each break's image, and for the mildest where the target looked for its answer."""
    hardware = context.hardware
    pictures = (to_pixels(altered(breaks[at : at + 1]))[0] for at in range(len(breaks)))
    saved = saved_sources(pictures, context.draft / "images")
    if len(first := breaks[:SWEEP_MAPS]):
        target = Classifier.load(job.classifier, hardware)
        with suppress(UserError, RuntimeError):  # this method needs no gradients
            maps = small_maps(target, saved["file"][:SWEEP_MAPS], first["prediction"], hardware)
            np.save(context.draft / "gradcam.npy", maps)
    saved["file"] = [str(context.output / "images" / Path(file).name) for file in saved["file"]]
    return saved

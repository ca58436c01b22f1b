"""Finds from a `conditions` row's answers where each condition breaks images or changes labels."""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from riskgen.data.dataset import Dataset
from riskgen.data.loader import Images
from riskgen.errors import UserError
from riskgen.evaluation.survival import fates_of_errors
from riskgen.methods.conditions import under
from riskgen.models.classifier import Classifier
from riskgen.runtime.noise import Noise
from riskgen.runtime.tensors import to_pixels, to_tensor
from riskgen.steps import jobs
from riskgen.steps.attack.sources import saved_sources
from riskgen.steps.attack.survival import survival_table
from riskgen.steps.context import Context
from riskgen.steps.score.heat_maps import small_maps
from riskgen.study.conditions import shown_name
from riskgen.study.image_limits import SWEEP_MAPS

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
    unit_of = Dataset.load(job.data).rows("test").set_index("id")["unit"]
    answers = answers.assign(
        prediction=given[:, 1:].ravel(),
        condition=answers["name"].map(shown_name),
        unit=answers["source_id"].map(unit_of),
    )

    def altered(rows: pd.DataFrame) -> Tensor:
        files = Images(pd.DataFrame({"file": rows["source_file"]}))
        images = to_tensor(files[range(len(rows))], hardware.device)
        seeds = Noise.of(job.seed, rows["sample_id"].tolist(), hardware.device).seeds
        each = zip(images.split(1), rows["name"], rows["severity"], seeds, strict=True)
        return torch.cat(
            [under(x, name, level, [seed]) if level else x for x, name, level, seed in each]
        )

    survival = survival_table(job, hardware)
    broken = answers.query("source_prediction == label != prediction")
    breaks = broken.drop_duplicates(["sample_id", "name"]).sort_values("severity", kind="stable")
    breaks = breaks.assign(fate=fates_of_errors(breaks, survival)).reset_index(drop=True)
    context.draft.mkdir()
    saved = _saved(job, breaks, altered, context)
    breaks = breaks.assign(file=saved["file"], sha256=saved["sha256"])
    for name, table in {"answers": answers, "survival": survival, "breaks": breaks}.items():
        table.drop(columns="name", errors="ignore").to_parquet(context.draft / f"{name}.parquet")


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

"""Looks inside TAIGen for the paper's figures: Grad-CAM, the angle curve and the mixing step."""

import numpy as np
import pandas as pd
import torch

from riskgen.data.loader import Images
from riskgen.methods.diagnostics import angle_curve, radius_curve
from riskgen.methods.running import batch_of
from riskgen.models.classifier import Classifier
from riskgen.models.gradcam import gradcam
from riskgen.runtime.tensors import to_tensor
from riskgen.steps import jobs
from riskgen.steps.context import Context
from riskgen.steps.generate.shard_models import load_models
from riskgen.steps.generate.shard_samples import shard_samples
from riskgen.study.attacks import Taigen


@torch.no_grad()
def inspect(job: jobs.Inspect, context: Context) -> None:
    hardware, shard = context.hardware, job.shard
    _, samples = shard_samples(shard)
    batch = batch_of(samples, range(min(job.count, len(samples.ids))), shard.seed, hardware)
    if job.kind == "gradcam":
        assert shard.classifier
        classifier = Classifier.load(shard.classifier, hardware)
        records = pd.read_parquet(job.scores / "records.parquet").drop_duplicates("sample_id")
        rows = records.set_index("sample_id").loc[list(samples.ids[: len(batch)])]
        results = to_tensor(Images(rows)[range(len(batch))], hardware.device)
        arrays = {"source": batch.inputs, "result": results}
        arrays |= {f"{k}_heat": gradcam(classifier, v, batch.labels) for k, v in arrays.items()}
    else:
        models, settings = load_models(shard, hardware), shard.row.settings
        assert isinstance(settings, Taigen)
        if job.kind == "angles":
            arrays = angle_curve(batch, models, settings, attacked=bool(shard.row.info.control))
        else:
            arrays = radius_curve(batch, models.ddpm)
        arrays["window"] = torch.tensor(settings.window)
    np.savez(
        context.draft,
        allow_pickle=False,
        **{name: values.cpu().numpy() for name, values in arrays.items()},
    )

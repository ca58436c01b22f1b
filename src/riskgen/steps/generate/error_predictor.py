"""Fits RiskyDiff's error predictor, and loads it for screening.

Its file has no tensors where the target was always right or always wrong.
"""

import time
from dataclasses import replace

import torch
from safetensors import safe_open
from safetensors.torch import load_file, save_file

from riskgen.data.dataset import Dataset
from riskgen.sources.interface import Material, fitted_predictor
from riskgen.steps import jobs
from riskgen.steps.context import Context
from riskgen.steps.generate.material import material_of, source_of
from riskgen.training.error_predictor import network


@torch.no_grad()
def fit_error_predictor(job: jobs.FitErrorPredictor, context: Context) -> None:
    data, started = Dataset.load(job.data), time.perf_counter()
    predictor = fitted_predictor(source_of(job), material_of(job, data, context))
    weights = {} if predictor is None else predictor.state_dict()
    save_file(weights, context.draft, {"seconds": str(time.perf_counter() - started)})


def with_predictor(job: jobs.Screen, data: Dataset, context: Context) -> tuple[Material, float]:
    """Return the source's material, and the seconds that its error predictor took to fit."""
    material = material_of(job, data, context)
    if not job.error_predictor or not (weights := load_file(job.error_predictor)):
        return material, 0.0
    width = next(each.shape[1] for name, each in weights.items() if name in ("weight", "0.weight"))
    predictor = network(str(job.choosing.predictor), width).requires_grad_(False)
    predictor.load_state_dict(weights)
    with safe_open(job.error_predictor, "pt") as stored:
        return replace(material, predictor=predictor), float(stored.metadata()["seconds"])

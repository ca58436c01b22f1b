"""Every stage but the samplers, at a usual size and at ten times that, without start-up time."""

import contextlib
import tempfile
import time
from collections import Counter
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from common import show

import riskgen
from riskgen.data.images import save_png
from riskgen.evaluation.distances import frechet_distance, kernel_distance
from riskgen.models.architectures import small_cnn
from riskgen.planning.plan import make_plan
from riskgen.steps.context import run_job
from riskgen.steps.origins import BUILTIN
from riskgen.study.config import Compute
from riskgen.study.load import load_study


def timed(size: int, name: str) -> Counter[str]:
    with np.load(BUILTIN / "fashion/images.npz") as arrays:
        for row, (picture, label) in enumerate(
            zip(arrays["train_images"], arrays["train_labels"], strict=True)
        ):
            if row % 1000 < 100 * size:
                save_png(picture, Path(f"data{size}/{label}/{row}.png"))
    study = {
        "study": name,
        "datasets": {"d": {"path": f"data{size}", "judge": "builtin:small-cnn"}},
        "classifiers": {"cnn": "builtin:small-cnn"},
        "diffusion": {"unclip": "builtin:fashion-unclip"},
        "experiments": {
            "g": {
                "targets": "cnn",
                "per_category": 20 * size,
                "methods": {"riskydiff": {"steps": 1, "scale": 0}},
            },
            "a": {"targets": "cnn", "images": 200 * size, "methods": ["pgd"]},
        },
    }
    seconds: Counter[str] = Counter()

    @contextlib.contextmanager
    def clock(stage: str):
        started = time.perf_counter()
        yield
        seconds[stage] += time.perf_counter() - started

    plan = make_plan(load_study(study))
    for output in plan.graph.needed(plan.targets):
        with clock(plan.graph.nodes[output].rule):
            run_job(plan.graph.nodes[output].job, output, Compute(device="cpu"))
    first, second = np.random.default_rng(0).normal(size=(2, 2000 * size, 2048))
    with clock("FID and KID, 2048 features"):
        frechet_distance(first, second), kernel_distance(first, second)
    with clock("riskgen.attack, PGD"):
        riskgen.attack(
            small_cnn(), torch.rand(200 * size, 3, 28, 28), [0] * 200 * size, "pgd", device="cpu"
        )
    return seconds


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        timed(1, "warm-up")  # imports
        table = pd.DataFrame({"usual, s": timed(1, "usual"), "ten times, s": timed(10, "large")})
    table["ratio"] = table["ten times, s"] / table["usual, s"]
    usual = "1,000 real images, 200 generated, 200 attacked, 2,000 features"
    title = f"Usual: {usual}; {torch.get_num_threads()} threads"
    show(title, table.sort_values("ten times, s", ascending=False))

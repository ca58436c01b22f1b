import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
from helpers import FASHION, ROOT, riskgen, samples, write_yaml
from PIL import Image


@pytest.mark.slow
def test_stable_unclip_h_makes_a_guided_image_within_20_gb():
    subprocess.run([sys.executable, ROOT / "benchmarks/random_unclip.py", "unclip-h"], check=True)
    riskydiff = {"recipe": "paper", "steps": 2}
    study = {
        "study": "full",
        "precision": "float32",
        "datasets": {
            "d": FASHION | {"categories": ["bag"], "limit": {"train": 64, "val": 4, "test": 4}}
        },
        "classifiers": {
            "c": {
                "model": "torchvision:resnet50",
                "classes": ["bag", "other"],
                "train": {"steps": 1, "batch_size": 2},
                "min_accuracy": 0,
            }
        },
        "diffusion": {"unclip": "unclip-h"},
        "experiments": {
            "e": {"targets": "c", "per_category": 1, "methods": {"riskydiff": riskydiff}}
        },
    }
    riskgen("run", write_yaml(study))
    root = Path("results/full")
    (row,) = samples(root).itertuples()
    assert Image.open(root / row.file).size == (512, 512) and row.zero_gradients == 0
    peak = max(pd.read_table(file)["max_rss"][0] for file in root.glob("benchmarks/*/*.tsv"))
    print(f"Peak memory {peak:.0f} MiB; {row.seconds:.0f} s for the image")
    assert peak * 2**20 < 20e9

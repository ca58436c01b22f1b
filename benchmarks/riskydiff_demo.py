"""RiskyDiff on the demo's backbone: `fast` against `paper` at its best scale.

The recipe was tuned on the demo's two classifiers. This target is a third architecture.
"""

import pandas as pd
from common import fresh_run, read_samples, show

from riskgen.study.pilot import Pilot

STUDY = {
    "seed": 2,
    "datasets": {"fashion": "builtin:fashion"},
    "classifiers": {
        "target": {
            "model": "builtin:cifar-resnet20",
            "size": 28,
            "train": {"recipe": "small", "epochs": 2},
        },
        "other": "builtin:small-cnn",
    },
    "diffusion": {"unclip": "builtin:fashion-unclip"},
    "experiments": {
        "generate": {
            "targets": ["target"],
            "transfer": ["other"],
            "per_category": 30,
            "methods": {
                "fast": {"method": "riskydiff"},
                "paper": {"method": "riskydiff", "recipe": "paper", "scale": [2.2, 3.3, 5, 8]},
            },
        }
    },
}

if __name__ == "__main__":
    with fresh_run(STUDY) as root:
        rows, pilot = read_samples(root), Pilot.read(next(root.glob("work/pilots/*.json")))
        distances = pd.read_csv(root / "tables/generate-results.csv", index_col="Method")
    by_method = rows[rows["classifier"] == "target"].groupby("method")
    table = by_method[["error", "agreement", "verified", "seconds"]].mean()
    table["images"] = by_method.size()
    table["verified on other"] = (
        rows[rows["classifier"] == "other"].groupby("method")["verified"].mean()
    )
    table["FD to real errors"] = distances["FD (judge features)"].str.split().str[0]
    table["verified/s"] = table["verified"] / 100 / table["seconds"]
    best = table.drop("fast")["verified/s"].idxmax()
    table["ratio"] = table["verified/s"] / table["verified/s"][best]
    show(f"RiskyDiff on the demo's backbone; ratios against '{best}'", table)
    print(f"The pilot chose {pilot.chosen} in {pilot.seconds:.0f} s, which is not counted above.")

"""RiskyDiff on the demo's backbone: `fast` against `paper` at its best scale, and the floor.

The recipe was tuned on other seeds of the demo's two architectures, and never on a ResNet-20.
Each target has a twin from another seed.
"""

import pandas as pd
from common import fresh_run, read_samples, show

TARGETS = {
    "cnn": {"model": "builtin:small-cnn"},
    "resnet20": {
        "model": "builtin:cifar-resnet20",
        "size": 28,
        "train": {"recipe": "small", "epochs": 3},
    },
}
STUDY = {
    "seed": 2,
    "datasets": {"fashion": "builtin:fashion"},
    "diffusion": {"unclip": "builtin:fashion-unclip"},
    "experiments": {
        "generate": {
            "targets": ["target"],
            "transfer": ["twin"],
            "per_category": 30,
            "methods": {
                "fast": {"method": "riskydiff"},
                "paper": {"method": "riskydiff", "recipe": "paper", "scale": [2.2, 3.3, 5, 8]},
                "floor": {"retakes": [0, 2]},
                "unguided": {},
            },
        }
    },
}


def measure(name: str) -> None:
    with fresh_run(
        STUDY | {"classifiers": dict.fromkeys(["target", "twin"], TARGETS[name])}
    ) as root:
        rows = read_samples(root)
        distances = pd.read_csv(root / "tables/generate-results.csv", index_col="Method")
    by_method = rows[rows["classifier"] == "target"].groupby("method")
    table = by_method[["error", "agreement", "verified", "lasting", "shared", "seconds"]].mean()
    table["images"] = by_method.size()
    table["FD to real errors"] = distances["FD (judge features)"].str.split().str[0]
    table["lasting/s"] = table["lasting"] / 100 / table["seconds"]
    best = table.filter(like="paper", axis=0)["lasting/s"].idxmax()
    table["ratio"] = table["lasting/s"] / table["lasting/s"][best]
    show(f"RiskyDiff on the demo's backbone, against {name}; ratios to '{best}'", table)


if __name__ == "__main__":
    for target in TARGETS:
        measure(target)

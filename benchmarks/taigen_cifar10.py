"""TAIGen's recipes with google/ddpm-cifar10-32 and ResNet-20, beside MI-FGSM at the same PSNR.

Needs the CIFAR-10 files of docs/examples.md in data/, or where RISKGEN_TEST_DATA points.
The recipes were tuned on test images 3000 to 3095 of the seeded order; this takes the first 256.
"""

import os
from pathlib import Path

import pandas as pd
from common import fresh_run, read_samples, show

DATA = Path(os.environ.get("RISKGEN_TEST_DATA", "data")).resolve()
RESNETS = {"resnet20": "resnet20-12fca82f.th", "resnet56": "resnet56-4bfd9763.th"}
# 7/255 is the smallest whole budget at which MI-FGSM's PSNR is no higher than that of `fast`.
QUICK = {"fast": {"method": "taigen"}, "mifgsm": {"eps": "7/255"}}
MODELS = {"targets": ["resnet20"], "transfer": ["resnet56"], "features": "none"}
STUDY = {
    "datasets": {"cifar10": str(DATA / "cifar10")},
    "classifiers": {
        name: {"model": f"builtin:cifar-{name}", "weights": str(DATA / "cifar10-resnets" / file)}
        for name, file in RESNETS.items()
    },
    "diffusion": {"ddpm": "google/ddpm-cifar10-32"},
    "experiments": {
        "plain": MODELS | {"images": 256, "methods": QUICK},
        "paper": MODELS
        | {"images": 64, "methods": {"paper": {"method": "taigen", "recipe": "paper"}}},
        "purified": MODELS
        | {
            "images": 64,
            "defence": {"diffusion": "ddpm", "t": 100},
            "methods": QUICK
            | {"through-purifier": {"method": "taigen", "recipe": "through-purifier"}},
        },
    },
}

if __name__ == "__main__":
    with fresh_run(STUDY) as root:
        rows = read_samples(root).drop_duplicates(["method", "sample_id", "classifier"])
        jobs = [pd.read_table(file)["s"][0] for file in root.glob("benchmarks/attack/*.tsv")]
        clean = pd.read_parquet(next(root.glob("work/metrics/*")).parent).query(
            "classifier == 'resnet20+diffpure' and measure == 'clean_accuracy'"
        )

    def of(classifier: str) -> "pd.api.typing.DataFrameGroupBy":
        return rows[rows["classifier"] == classifier].groupby("method")

    table = of("resnet20")[["error", "psnr", "agreement", "verified", "seconds"]].mean()
    table["images"] = of("resnet20").size()
    table["error on resnet56"] = of("resnet56")["error"].mean()
    table["accuracy purified (64)"] = 100 - of("resnet20+diffpure")["error"].mean()
    table["times quicker"] = table["seconds"]["paper"] / table["seconds"]
    show("TAIGen on CIFAR-10", table)
    print(f"Unattacked accuracy behind DiffPure: {clean['value'].iloc[0]:.1f}%")
    share = 64 * table["seconds"]["paper"] / max(jobs)
    print(
        f"The paper recipe's shard spent {share:.0%} of its {max(jobs):.0f} s in the method itself."
    )

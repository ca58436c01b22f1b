"""What generated images teach a small CNN. Each case is a variant of cifar10-few.yaml.

`few` adds Mixup's copies as a rival, `rare` cuts three classes to a tenth, and `scenes` adapts the
DDPM to photographs that it never saw. RISKGEN_TEST_DATA names the data. A killed run resumes.
"""

import argparse
import io
import json
import os
from pathlib import Path
from typing import Any

import pandas as pd
from common import riskgen, show
from engineer_data import CIFAR_CLASSES
from PIL import Image

from riskgen.study.load import read_study_file

HERE = Path(__file__).resolve().parent
RARE = ["bird", "dog", "ship"]
A_CLASS = {"train": 100, "val": 20, "test": 400}
SIDE = 32


def few(study: dict[str, Any], folder: Path) -> None:
    copies = f"python:{HERE}/mixed_copies.py:mixed_copies"
    row = {"method": copies, "index": f"results/{study['study']}/work/data/cifar10"}
    study["experiments"]["generate"]["methods"]["mixed copies"] = row


def rare(study: dict[str, Any], folder: Path) -> None:
    train, test = (
        pd.read_parquet(next(folder.glob(f"data/cifar10/*/{split}-*.parquet")))
        for split in ("train", "test")
    )
    for label, name in enumerate(CIFAR_CLASSES):
        own, start = train[train["label"] == label], 0
        for split, count in A_CLASS.items():
            count = count // 10 if name in RARE and split != "test" else count
            rows = test[test["label"] == label] if split == "test" else own[start : start + count]
            start += count
            (place := folder / "rare" / split / name).mkdir(parents=True, exist_ok=True)
            for number, image in rows["img"].items():
                if not (file := place / f"{number}.png").exists():
                    Image.open(io.BytesIO(image["bytes"])).save(file)
    study["datasets"] = {"cifar10": {"path": "rare"}}
    study["classifiers"]["cnn"]["train"]["balanced"] = True
    shorten(study, images=500)


def scenes(study: dict[str, Any], folder: Path) -> None:
    for file in (labelled := folder / "data/scenes/labelled").glob("*/*/*"):
        small = folder / "scenes" / file.relative_to(labelled).with_suffix(".png")
        if not small.exists():
            small.parent.mkdir(parents=True, exist_ok=True)
            Image.open(file).convert("RGB").resize((SIDE, SIDE)).save(small)
    study["datasets"] = {"scenes": {"path": "scenes", "judge": "probe:facebook/dinov2-small"}}
    adapt = {"dataset": "scenes", "steps": 70}
    study["diffusion"] = {"own": {"path": "google/ddpm-cifar10-32", "adapt": adapt}}
    shorten(study, images=400)


def shorten(study: dict[str, Any], images: int) -> None:
    study["classifiers"]["cnn"]["train"]["steps"] = 1000
    experiment = study["experiments"]["generate"]
    experiment["retrain"]["images"] = images
    del experiment["methods"]["unguided"]


def rare_recall(root: Path) -> pd.DataFrame:
    runs = pd.read_csv(root / "retraining.csv").query("augmentation != 'untouched'")
    answers = (pd.read_parquet((root / k).with_name("answers.parquet")) for k in runs["weights"])
    recalls = [each.query("split == 'test'").groupby("label")["right"].mean() for each in answers]
    table = 100 * pd.DataFrame(recalls, runs["augmentation"]).set_axis(CIFAR_CLASSES, axis=1)
    means = {"rare": table[RARE].mean(axis=1), "others": table.drop(columns=RARE).mean(axis=1)}
    return pd.DataFrame(means).groupby("augmentation").agg(["mean", "std"])


def main(case: str, folder: Path) -> None:
    folder.mkdir(exist_ok=True)
    if not (folder / "data").exists():
        (folder / "data").symlink_to(Path(os.environ["RISKGEN_TEST_DATA"]).resolve())
    study = read_study_file(HERE.parent / "config/examples/cifar10-few.yaml") | {"study": case}
    CASES[case](study, folder)
    (folder / f"{case}.json").write_text(json.dumps(study))
    table = f"results/{case}/tables/generate-retraining.csv"
    _, seconds = riskgen(folder, "run", f"{case}.json", table, f"results/{case}/retraining.csv")
    show(f"{case}, in {seconds:.0f} s", pd.read_csv(folder / table))
    if case == "rare":
        show("Recall, %, over the seeds", rare_recall(folder / "results" / case))


CASES = {"few": few, "rare": rare, "scenes": scenes}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("case", choices=CASES)
    parser.add_argument("folder", type=Path)
    main(**vars(parser.parse_args()))

"""Suspect labels, pseudo-labels and strangers, measured against the truth.

`python benchmarks/judge.py scenes FOLDER` (or `solar`), on a folder that engineer.py has run.
"""

import os
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from cleanlab.rank import get_label_quality_scores
from common import show
from PIL import Image
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_predict

from riskgen.data.dataset import UNLABELLED, Dataset
from riskgen.data.loader import Images
from riskgen.evaluation.ridge import principal_part
from riskgen.evaluation.strangers import strangers
from riskgen.evaluation.suspects import Evidence, suspicions
from riskgen.models.classifier import Classifier, over_images
from riskgen.runtime.devices import Hardware
from riskgen.steps.real.judged import Judged
from riskgen.study.config import Compute

FLIPPED, SEEDS = 0.05, range(10, 30)
DATA, ROOT = Path(os.environ["RISKGEN_TEST_DATA"]).resolve(), Path("results/photos")
CPU = Hardware.of(Compute(device="cpu"))


def with_truth(name: str, rows: pd.DataFrame) -> pd.DataFrame:
    """Add each image's `truth`, and whether the experts who rated the solar cells `doubted` it."""
    file = "solar-cells-truth.csv" if name == "solar" else "scenes/unlabelled-truth.csv"
    truth = pd.read_csv(DATA / file)
    truth = truth.set_index(truth["file"].str.split("/").str[-1])
    truth = truth.reindex(rows["id"].str.split("/").str[-1]).set_axis(rows.index)
    classes = [each.key for each in Dataset.read_card(ROOT / "work/data/images").classes]
    labels = rows["label"].mask(rows["label"] < 0, pd.Index(classes).get_indexer(truth["label"]))
    defect = truth.get("defect_probability", 0)
    return rows.assign(truth=labels, doubted=(defect > 0) & (defect < 1))


def flipped_labels(rows: pd.DataFrame, features: np.ndarray, model: np.ndarray) -> None:
    """The inbox was not tuned on. It is checked with the labelled images, and counted apart."""
    true, inbox, found = rows["truth"].to_numpy(), (rows["split"] == UNLABELLED).to_numpy(), []
    classes, held_out = true.max() + 1, (rows["split"] != "train").to_numpy()
    runner_up = np.where(np.eye(classes)[true], -np.inf, model).argmax(1)
    everything = np.ones_like(inbox)
    for case, share, given, counted in [
        ("no flips", 0, ~inbox, ~inbox),
        ("at random", FLIPPED, ~inbox, ~inbox),
        ("at random, inbox", FLIPPED, everything, inbox),
        ("to a like class", FLIPPED, ~inbox, ~inbox),
    ]:
        points = principal_part(features[given])
        for seed in SEEDS if share else [0]:
            random = np.random.default_rng(seed)
            flipped = random.permutation(len(true)) < share * len(true)
            other = (true + random.integers(1, classes, len(true))) % classes
            labels = np.where(flipped, runner_up if "like" in case else other, true)[given]
            units = rows["unit"].to_numpy()[given]
            evidence = Evidence(labels, units, model[given], held_out[given])
            own = suspicions(evidence, features=features[given]).set_axis(rows.index[given])
            head = LogisticRegression(max_iter=300)
            theirs = cross_val_predict(head, points, labels, method="predict_proba")
            own = own.assign(cleanlab=get_label_quality_scores(labels, theirs))[counted[given]]
            named, fair = own.index[own["suspect"]], flipped | rows["doubted"]
            found.append(
                {
                    "case": case,
                    "flipped": flipped[counted].sum(),
                    "named": len(named),
                    "expected": own["suspicion"][named].sum(),
                    "found": flipped[named].sum(),
                    "or doubted": fair[named].sum(),
                    "cleanlab's as many": fair[own.nsmallest(len(named), "cleanlab").index].sum(),
                }
            )
    means = pd.DataFrame(found).groupby("case", sort=False).mean()
    shares = {"precision": means["or doubted"] / means["named"]}
    show("Suspects", means.assign(**shares, recall=means["found"] / means["flipped"]))


def pseudo_labels(rows: pd.DataFrame) -> None:
    rows = rows[rows["split"] == UNLABELLED]
    used, wrong = rows["soft_label"].notna(), rows["suggested"] != rows["truth"]
    counts = {
        "images": rows["truth"] >= 0,
        "model wrong": rows["prediction"] != rows["truth"],
        "judge wrong": rows["judge_prediction"] != rows["truth"],
        "together wrong": wrong,
        "trained on": used,
        "of those wrong": used & wrong,
        "strangers": rows["stranger"],
    }
    show("The inbox, by true class", pd.DataFrame(counts).groupby(rows["truth"]).sum())


def planted_strangers(rows: pd.DataFrame, features: np.ndarray) -> None:
    """ImageNet's photos of animals and things, at the size of the study's own images."""
    judge = Classifier.load(ROOT / "judges/images", CPU, with_names=False)
    files = sorted((DATA / "imagenet-photos").glob("*/*"))
    photos = np.stack([Image.open(file).convert("RGB").resize(judge.view.size) for file in files])
    batches = (torch.from_numpy(photos).permute(0, 3, 1, 2) / 255).split(16)
    planted = torch.cat([judge.logits_and_features(each)[1] for each in batches]).numpy()
    known = rows["split"] != UNLABELLED
    asked = np.concatenate([planted, features[~known]])
    found = strangers(asked, features[known], rows[known].assign(held_out=True))
    caught, cost = np.split(found, [len(files)])
    print(f"{caught.sum()} of {len(caught)} strangers, and {cost.sum()} of {len(cost)} others.")


if __name__ == "__main__":
    torch.set_grad_enabled(False)
    os.chdir(sys.argv[2])
    real = with_truth(sys.argv[1], pd.read_parquet(ROOT / "work/diagnoses/mine.parquet"))
    judged, mine = Judged.read(ROOT / "work/judged/images"), ROOT / "work/classifiers/mine"
    model = Classifier.load(mine, CPU)
    logits = over_images(model, Images(real, model.view), model.working_size, CPU)
    flipped_labels(real, judged.features, logits)
    pseudo_labels(real)
    planted_strangers(real, judged.features)

"""Suspect labels against cleanlab's, and planted and absent slices.

`python benchmarks/labels_and_slices.py FOLDER`, on a folder that engineer.py has run.
"""

import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from cleanlab.rank import get_label_quality_scores
from common import riskgen, show
from PIL import Image, ImageFilter
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_predict
from sklearn.preprocessing import StandardScaler

from riskgen.evaluation import slices
from riskgen.evaluation.suspects import held_out_chances, suspicions
from riskgen.stages.judged import Judged
from riskgen.stages.slices import error_predictor, held_out_rows

FLIPPED, SEEDS, SHUFFLES = 0.05, 5, 100


def flipped_labels(rows: pd.DataFrame, features: np.ndarray) -> None:
    true, found = rows["label"].to_numpy(), []
    classes, count = true.max() + 1, round(FLIPPED * len(true))
    scaled = StandardScaler().fit_transform(features)
    for seed in range(SEEDS):
        random, labels = np.random.default_rng(seed), true.copy()
        flipped = random.choice(len(true), count, replace=False)
        labels[flipped] = (labels[flipped] + random.integers(1, classes, count)) % classes
        chances = held_out_chances(features, labels, np.arange(len(true)), classes)
        ranks = {"riskgen": -suspicions(chances, labels)["suspicion"].to_numpy()}
        for name, strength in [("cleanlab", 1.0), ("cleanlab, stiff", 0.001)]:
            model = LogisticRegression(C=strength, max_iter=300)
            chances = cross_val_predict(model, scaled, labels, method="predict_proba")
            ranks[name] = get_label_quality_scores(labels, chances)
        found.append(
            {k: 100 * np.isin(v.argsort()[:count], flipped).mean() for k, v in ranks.items()}
        )
    show(f"Of the top {count} of {len(true)}, % flipped", pd.DataFrame(found).agg(["mean", "min"]))


def random_errors(real: pd.DataFrame, features: np.ndarray) -> None:
    rows, reported = held_out_rows(real, 0), 0
    for seed in range(SHUFFLES):
        shuffled = rows.assign(wrong=np.random.default_rng(seed).permutation(rows["wrong"]))
        reported += bool(
            slices.find_slices(shuffled, error_predictor(features, real, shuffled, seed))
        )
    print(f"With the errors shuffled, a group is reported in {reported} of {SHUFFLES} trials.")


def planted_slices(folder: Path) -> None:
    """A fifth of the first class's test images is darkened, and a fifth of the last's blurred.

    Measured attributes need no judge, so none is fitted.
    """
    changes = {
        "darkened": lambda image: image.point(lambda value: value * 0.015),
        "blurred": lambda image: image.filter(ImageFilter.GaussianBlur(image.width / 25)),
    }
    with tempfile.TemporaryDirectory() as name:
        shutil.copytree(folder / "photos", (place := Path(name)) / "photos")
        planted, classes = {}, sorted(place.glob("photos/test/*"))
        for own, how in zip((classes[0], classes[-1]), changes, strict=True):
            for file in sorted(own.iterdir())[::5]:
                changes[how](Image.open(file)).save(file)
                planted[str(file.relative_to(place / "photos"))] = f"{how} {own.name}"
        model = f"{{model: 'timm:resnet18', weights: '{folder / 'model.pt'}', size: 128}}"
        data = "{d: {path: photos, judge: none}}"
        study = f"{{study: s, threads: 1, datasets: {data}, classifiers: {{mine: {model}}}}}"
        (place / "study.yaml").write_text(study)
        riskgen(place, "run", "study.yaml")
        rows = pd.read_csv(place / "results/s/real_images.csv")
        wrong = (rows["label_name"] != rows["prediction_name"]).groupby(rows["id"].map(planted))
        show("Planted", wrong.agg(errors="sum", images="size"))
        found = (place / "results/s/work/slices/mine.json").read_bytes()
    for each in slices.SLICES.validate_json(found):
        among = pd.Series(each.members).map(planted).value_counts().to_dict()
        print(f"{each.name}: {each.errors} errors in {len(each.members)} images; planted {among}")


if __name__ == "__main__":
    work = (given := Path(sys.argv[1]).resolve()) / "results/photos/work"
    real, judged = (
        pd.read_parquet(work / "diagnoses/mine.parquet"),
        Judged.read(work / "judged/images"),
    )
    known = real[real["label"] >= 0]
    flipped_labels(known, judged.features[known.index])
    random_errors(real, judged.features)
    planted_slices(given)

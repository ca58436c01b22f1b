"""Planted and absent groups of errors.

`python benchmarks/labels_and_slices.py FOLDER`, on a folder that engineer.py has run.
"""

import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from common import riskgen, show
from PIL import Image, ImageFilter

from riskgen.evaluation import slices
from riskgen.steps.real.judged import Judged
from riskgen.steps.real.slices import error_predictor, held_out_rows

SHUFFLES = 100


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
    random_errors(real, judged.features)
    planted_slices(given)

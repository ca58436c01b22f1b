"""How many mirrored, turned and cropped copies are found, and how many listed pairs are true.

    RISKGEN_TEST_DATA=... python benchmarks/twins.py [--judge none] [--every N] FOLDER...

Every Nth photo below the folders gets an altered copy, as a JPEG. File names say nothing.
A pair of two unaltered photos counts as false, though the data may really have both.
"""

import argparse
import os
import shutil
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image

from riskgen.data.listing import images_below
from riskgen.planning.plan import make_plan
from riskgen.steps.context import run_job
from riskgen.study.config import Compute
from riskgen.study.load import load_study

QUALITY = 80
rng = np.random.default_rng(0)


def mirrored(image: Image.Image) -> Image.Image:
    return image.transpose(Image.Transpose.FLIP_LEFT_RIGHT)


def quarter_turns(image: Image.Image) -> Image.Image:
    return image.rotate(90 * rng.integers(1, 4), expand=True)


def tilted(image: Image.Image) -> Image.Image:
    return image.rotate(rng.choice([-1, 1]) * rng.uniform(3, 20), Image.Resampling.BILINEAR)


def cropped(image: Image.Image) -> Image.Image:
    """Keep 60 to 90% of each side, anywhere, and scale that up again."""
    size = np.array(image.size)
    kept = size * np.minimum(1, rng.uniform(0.6, 0.9) * np.array([1, rng.uniform(0.9, 1.1)]))
    corner = rng.uniform(0, size - kept)
    return image.resize(image.size, Image.Resampling.BILINEAR, (*corner, *(corner + kept)))


def mirrored_crop(image: Image.Image) -> Image.Image:
    return mirrored(cropped(image))


CHANGES = [mirrored, quarter_turns, tilted, cropped, mirrored_crop]


def write_photos(files: list[Path], folder: Path, every: int) -> pd.DataFrame:
    """Write the photos and their copies, and return what each file is."""
    rows = []
    for number, file in enumerate(rng.permutation(files)):
        (own := folder / "ab"[number % 2]).mkdir(parents=True, exist_ok=True)
        shutil.copy(file, own / f"{len(rows)}{file.suffix}")
        rows.append((f"{own.name}/{len(rows)}{file.suffix}", str(file), ""))
        if every and number % every == 0:
            change = CHANGES[number // every % len(CHANGES)]
            change(Image.open(file).convert("RGB")).save(own / f"{len(rows)}.jpg", quality=QUALITY)
            rows.append((f"{own.name}/{len(rows)}.jpg", str(file), change.__name__))
    return pd.DataFrame(rows, columns=["file", "photo", "change"]).set_index("file")


def indexed(folder: Path, judge: str, results: Path) -> Path:
    study = {
        "study": "twins",
        "datasets": {"photos": {"path": str(folder), "judge": judge}},
        "classifiers": {"any": "builtin:small-cnn"},
    }
    shutil.rmtree(results / "twins", ignore_errors=True)
    graph = make_plan(load_study(study), results).graph
    for output in graph.needed(graph.of_rule("index_data")):
        run_job(graph.nodes[output].job, output, Compute(device="cpu", threads=1))
    return output


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", nargs="+", help="below RISKGEN_TEST_DATA")
    parser.add_argument("--judge", default="auto")
    parser.add_argument("--every", type=int, default=5, help="0 makes no copies")
    parser.add_argument("--results", type=Path, default=Path("results"))
    options = parser.parse_args()
    data = Path(os.environ["RISKGEN_TEST_DATA"])
    files = [file for folder in options.folders for file in images_below(data / folder)]
    with tempfile.TemporaryDirectory() as folder:
        truth = write_photos(files, Path(folder), options.every)
        started = time.process_time()
        index = indexed(Path(folder), options.judge, options.results)
    print(f"{len(files)} photos, indexed in {time.process_time() - started:.0f} CPU seconds")
    pairs = pd.read_csv(index / "twins.csv").query("likeness != 'identical'")
    ours, theirs = (truth["photo"][pairs[end]].to_numpy() for end in ("file", "twin"))
    print(f"True pairs: {(ours == theirs).sum()} of {len(pairs)}")
    for one, other in sorted({*zip(ours[ours != theirs], theirs[ours != theirs], strict=True)}):
        print("  not made here:", *(Path(each).relative_to(data) for each in (one, other)))
    if len(copies := truth[truth["change"] != ""]):
        found = copies["photo"].isin(ours[ours == theirs])
        print(f"Copies found: {found.sum()} of {len(found)}")
        print(found.groupby(copies["change"]).agg(["sum", "size"]).to_string(header=False))


if __name__ == "__main__":
    main()

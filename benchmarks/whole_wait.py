"""The wait from the command to the report, against that of release 0.1.0. It needs an idle machine.

Name the studies to time, or none for all: demo, small, miniatures.
"""

import contextlib
import os
import re
import signal
import subprocess
import sys
import sysconfig
import tempfile
import time
import venv
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import pandas as pd
import yaml
from common import riskgen, show

from riskgen.planning.plan import make_plan
from riskgen.steps.context import run_job
from riskgen.study.config import Compute
from riskgen.study.load import load_study, read_study_file

CHECKOUT, RELEASE = Path(__file__).parents[1], "97706a4"
CORES = len(os.sched_getaffinity(0))
PAPERS = ("config/paper/riskydiff.yaml", "config/paper/taigen.yaml")
# The release's miniatures take so long that each is stopped after this many times ours.
PATIENCE = 2.1
# Rows that the judge was not tuned on.
SMALL_STUDY_ROWS = slice(3600, 4000)


class Release:
    """The released code, with this environment's libraries."""

    def __init__(self, folder: Path) -> None:
        self.checkout, self.python = folder / "release", folder / "env/bin/python"
        archive = folder / "release.tar"
        subprocess.run(["git", "archive", "-o", archive, RELEASE], cwd=CHECKOUT, check=True)
        self.checkout.mkdir()
        subprocess.run(["tar", "-xf", archive], cwd=self.checkout, check=True)
        subprocess.run([sys.executable, "-m", "compileall", "-q", "src"], cwd=self.checkout)
        venv.create(folder / "env", symlinks=True)
        paths = f"{self.checkout / 'src'}\n{sysconfig.get_path('purelib')}\n"
        (next(folder.glob("env/lib/*/site-packages")) / "release.pth").write_text(paths)

    def run(self, folder: Path, *arguments: str, most: float | None = None) -> tuple[float, str]:
        """Its seconds, and how far it got if it was stopped after `most`."""
        command = [self.python, "-c", "from riskgen.cli import main; main()", "run", *arguments]
        environment = {key: value for key, value in os.environ.items() if key != "PYTHONPATH"}
        log, started = folder / "release.log", time.perf_counter()
        with log.open("w") as stream:
            process = subprocess.Popen(
                command, cwd=folder, env=environment, stdout=stream, stderr=stream, process_group=0
            )
        try:
            if process.wait(most):
                sys.exit(log.read_text()[-3000:])
            return time.perf_counter() - started, ""
        except subprocess.TimeoutExpired:
            steps = re.findall(r"\d+ of \d+ steps", log.read_text())
            return time.perf_counter() - started, f"stopped at {steps[-1]}"
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


def row(study: str, before: float, now: float, note: str = "") -> dict[str, object]:
    found = {"study": study, "release, s": before, "now, s": now, "share": now / before}
    print(found, note, flush=True)
    return found | {"note": note}


def demo(release: Release, old: Path, new: Path) -> list[dict[str, object]]:
    now = riskgen(new, "run")[1]
    return [row("demo", release.run(old)[0], now)]


def small(release: Release, old: Path, new: Path) -> list[dict[str, object]]:
    """PGD on 40 of 400 CIFAR-10 images with the default judge; then a second study of them."""
    data, photos = Path(os.environ["RISKGEN_TEST_DATA"]), new / "photos"
    study = {
        "study": "small",
        "downloads": str(Path("resources").resolve()),
        "datasets": {"photos": {"path": str(write_cifar_folder(data, photos))}},
        "classifiers": {
            "resnet": {
                "model": "builtin:cifar-resnet20",
                "weights": str(next(data.glob("cifar10-resnets/resnet20*"))),
            }
        },
        "experiments": {"attack": {"targets": ["resnet"], "images": 40, "methods": {"pgd": {}}}},
    }
    (new / "study.yaml").write_text(yaml.safe_dump(study))
    (old / "study.yaml").write_text(yaml.safe_dump(study | {"downloads": "resources"}))
    # Downloads are no part of the times.
    riskgen(new, "run", "study.yaml", "--until", "download")
    release.run(old, "study.yaml", "--until", "download")
    now = riskgen(new, "run", "study.yaml")[1]
    again = riskgen(new, "run", "study.yaml", "--config", "study=second")[1]
    before = release.run(old, "study.yaml")[0]
    for name, folder in [("The release's", old), ("Our", new)]:
        print(f"{name} audit\n{(folder / 'results/small/tables/judges.md').read_text()}")
    return [row("small", before, now), row("a second study of its images", before, again)]


def write_cifar_folder(data: Path, folder: Path) -> Path:
    from engineer_data import CIFAR_CLASSES

    table = pd.read_parquet(next(data.glob("cifar10/*/test-*.parquet")))
    rows = table.sample(frac=1, random_state=0)[SMALL_STUDY_ROWS]
    for number, image, label in rows[["img", "label"]].itertuples():
        (own := folder / CIFAR_CLASSES[label]).mkdir(parents=True, exist_ok=True)
        (own / f"{number}.png").write_bytes(image["bytes"])
    return folder


def miniatures(release: Release, old: Path, new: Path) -> list[dict[str, object]]:
    rows, total, options = [], 0.0, ("--config", "miniature=true")
    for paper in PAPERS:
        total += (now := riskgen(new, "run", str(CHECKOUT / paper), *options)[1])
        before, note = release.run(
            old, str(release.checkout / paper), *options, most=PATIENCE * now
        )
        rows.append(row(f"{Path(paper).stem} miniature", before, now, note))
    os.environ["OMP_NUM_THREADS"] = "1"
    with ProcessPoolExecutor(CORES, get_context("spawn")) as pool:
        found = list(pool.map(work_alone, PAPERS, [new / "alone"] * len(PAPERS)))
    jobs, work = map(sum, zip(*found, strict=True))
    print(
        f"{jobs} jobs held {CORES} cores for {total:.0f} s. In one process they take {work:.0f} s, "
        f"so a job costs {(CORES * total - work) / jobs:.2f} s beyond its own work."
    )
    return rows


def work_alone(paper: str, results: Path) -> tuple[int, float]:
    """How many jobs a miniature has, and their seconds without Snakemake or a process each."""
    study = load_study(read_study_file(CHECKOUT / paper) | {"miniature": True})
    plan, started = make_plan(study, results), time.perf_counter()
    for output in (outputs := plan.graph.needed(plan.targets)):
        run_job(plan.graph.nodes[output].job, output, Compute(threads=1))
    return len(outputs), time.perf_counter() - started


def main() -> None:
    studies = {each.__name__: each for each in (demo, small, miniatures)}
    with tempfile.TemporaryDirectory() as name:
        release, rows = Release(folder := Path(name)), []
        for study in sys.argv[1:] or studies:
            old, new = (Path(tempfile.mkdtemp(dir=folder)) for _ in range(2))
            rows += studies[study](release, old, new)
    show(f"On {CORES} cores", pd.DataFrame(rows).set_index("study"))


if __name__ == "__main__":
    main()

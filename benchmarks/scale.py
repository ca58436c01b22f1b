"""Planning, indexing and tabulating at full size and at a tenth of it. Needs 7 GB of disk.

Each step is a process of its own, timed with its start-up. The images are tiny stand-ins, so the
figures show riskgen's own cost and not that of decoding photographs.
"""

import contextlib
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import pandas as pd
import yaml
from common import show

from riskgen.data.synsets import imagenet_lemmas
from riskgen.planning.plan import make_plan
from riskgen.study.load import load_study

FILES, SAMPLES, SETS = 1_300_000, 200_000, 10
PAPER = Path(__file__).resolve().parents[1] / "config/paper/riskydiff.yaml"
RISKGEN = Path(sys.executable).with_name("riskgen")
TABULATING = ("metrics", "table", "collect_samples", "export_failures", "report")
METHOD = """
def blots(batch, models, settings):
    coarse = batch.noise.stream(str(settings.number)).uniform(1, 7, 7) ** 2
    return coarse.repeat_interleave(4, 2).repeat_interleave(4, 3).expand(-1, 3, -1, -1)
"""
RUN_JOBS = """
import sys, yaml
from riskgen.planning.plan import make_plan
from riskgen.steps.context import run_job
from riskgen.study.config import Compute
from riskgen.study.load import load_study

graph = make_plan(load_study(yaml.safe_load(open("samples.yaml")))).graph
for output in graph.needed(graph.of_rule(*sys.argv[1:])):
    if not output.exists():
        run_job(graph.nodes[output].job, output, Compute(device="cpu", threads=1))
"""


def measured(*command: object) -> dict[str, float]:
    started = time.perf_counter()
    with Path("log").open("w") as log:
        process = subprocess.Popen(list(map(str, command)), stdout=log, stderr=log)
        _, failed, usage = os.wait4(process.pid, 0)
    if failed:
        sys.exit(Path("log").read_text()[-3000:])
    return {"s": time.perf_counter() - started, "GB": usage.ru_maxrss * 1024 / 1e9}


def forget_cached(folder: Path) -> None:
    """Or the small set would be read from memory and the large one from the disk."""
    os.sync()
    for path in folder.glob("*/*/*"):
        with path.open("rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def on_imagenet(part: int) -> Iterator[tuple[str, dict[str, float]]]:
    for number, synset in enumerate(imagenet_lemmas()):
        (folder := Path("data/imagenet", synset)).mkdir(parents=True)
        for each in range(FILES // 1000 // part):
            pixels = (10_000 * number + each).to_bytes(4) * 48
            (folder / f"{synset}_{each}.ppm").write_bytes(b"P6 8 8 255\n" + pixels)
    forget_cached(Path("data"))
    study = yaml.safe_load(PAPER.read_bytes()) | {"only": ["imagenet"]}
    study["experiments"]["imagenet"]["per_category"] //= part
    Path("imagenet.yaml").write_text(yaml.safe_dump(study, sort_keys=False))
    yield "planning, dry run", measured(RISKGEN, "run", "imagenet.yaml", "--dry-run")
    (index,) = make_plan(load_study(study)).graph.of_rule("index_data")
    yield "indexing", measured(RISKGEN, "run", "imagenet.yaml", index, "--cores", "1")


def on_samples(part: int) -> Iterator[tuple[str, dict[str, float]]]:
    Path("blots.py").write_text(METHOD)
    methods = {"blots": {"method": "python:blots.py:blots", "number": list(range(SETS))}}
    experiment = {"targets": "cnn", "features": "cnn", "methods": methods}
    study = {
        "study": "samples",
        "datasets": {"fashion": {"path": "builtin:fashion", "judge": "other"}},
        "classifiers": {"cnn": "builtin:small-cnn", "other": "builtin:small-cnn"},
        "experiments": {"e": experiment | {"per_category": SAMPLES // SETS // 10 // part}},
    }
    Path("samples.yaml").write_text(yaml.safe_dump(study))
    measured(sys.executable, "-c", RUN_JOBS, "score", "real_features", "audit_judge")
    for rule in TABULATING:
        yield rule, measured(sys.executable, "-c", RUN_JOBS, rule)


if __name__ == "__main__":
    tables = {}
    for name, part in [("a tenth", 10), ("full", 1)]:
        with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
            tables[name] = pd.DataFrame(dict([*on_imagenet(part), *on_samples(part)])).T
    table = pd.concat(tables, axis=1)
    table["ratio", "s"] = table["full", "s"] / table["a tenth", "s"]
    show(f"Full size: {FILES:,} files; {SAMPLES:,} samples in {SETS} sets", table)

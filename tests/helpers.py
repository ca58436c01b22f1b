import contextlib
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
import torch
import yaml
from PIL import Image

from riskgen.data.dataset import Dataset
from riskgen.data.index import build_index
from riskgen.data.layouts.fashion import NAMES
from riskgen.methods.interface import Batch
from riskgen.methods.running import method_function
from riskgen.planning.plan import make_plan
from riskgen.runtime.devices import Hardware
from riskgen.runtime.files import remove
from riskgen.runtime.noise import Noise
from riskgen.runtime.tensors import as_saved
from riskgen.steps import jobs
from riskgen.steps.context import run_job
from riskgen.steps.origins import BUILTIN
from riskgen.study.config import Compute
from riskgen.study.datasets import DatasetSpec
from riskgen.study.experiments import MethodRow
from riskgen.study.load import load_study

ROOT = Path(__file__).parents[1]
RISKGEN = Path(sys.executable).with_name("riskgen")
REFERENCE = ROOT / "tests/data"
CPU = Hardware.of(Compute(device="cpu", precision="float32"))
FASHION = {"path": "builtin:fashion", "judge": "none"}
ODD = "<i>my</i> $(net) & {co}"


def small_study(**changes):
    return {
        "study": "small one",
        "datasets": {
            "d": {"path": "builtin:fashion", "limit": {"train": 400, "val": 150, "test": 100}}
        },
        "classifiers": {ODD: {"model": "builtin:small-cnn", "train": {"steps": 40}}},
        "diffusion": {"unclip": "builtin:fashion-unclip", "ddpm": "builtin:fashion-ddpm"},
        "experiments": {
            "generate": {
                "targets": [ODD],
                "per_category": 2,
                "methods": {
                    "riskydiff": {
                        "diffusion": "unclip",
                        "steps": 3,
                        "scale": "auto",
                        "pilot_images": 4,
                    },
                    "unguided": {"diffusion": "unclip", "steps": 3},
                },
                "retrain": {"seeds": 1, "methods": ["riskydiff"]},
            },
            "attack": {"targets": [ODD], "images": 6, "methods": {"taigen": {"diffusion": "ddpm"}}},
        },
    } | changes


def image_times(root):
    return {file: file.stat().st_mtime_ns for file in root.glob("images/*/*.png")}


def run_study(config, results=Path("results"), rules=None, skip=("report", "figure")):
    """The workflow's jobs in this process: the same stages, without seconds of imports for each."""
    study = load_study(config)
    plan = make_plan(study, results)
    graph = plan.graph
    wanted = [path for path, node in graph.nodes.items() if node.rule in (rules or [node.rule])]
    wanted = [path for path in wanted if rules or graph.nodes[path].rule not in skip]
    graph.check(wanted)
    compute = Compute(**study.model_dump(include=set(Compute.model_fields)))
    for output in graph.needed(wanted):
        run_job(graph.nodes[output].job, output, compute)
    return graph.root


def riskgen(*arguments, succeeds=True):
    command = [RISKGEN, *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, input="", check=False)
    output = done.stdout + done.stderr
    assert (done.returncode == 0) == succeeds, output[-4000:]
    return output


def write_yaml(config, name="study.yaml"):
    Path(name).write_text(yaml.safe_dump(config, allow_unicode=True, sort_keys=False), "utf-8")
    return name


def samples(root):
    return pd.read_csv(root / "samples.csv")


def index(path, needs=None, seed=0, record=None, reviews=None, **spec):
    remove(Path("index"))
    job = jobs.Index(
        source=path,
        spec=DatasetSpec(path=str(path), **spec),
        needs=needs or jobs.Needs(),
        seed=seed,
        unlabelled=spec.get("unlabelled"),
        record=record,
        reviews=reviews or {},
    )
    build_index(job, Path("index"), threads=1)
    return Dataset.load(Path("index"))


def named(dataset, column="id"):
    keys = [category.key for category in dataset.card.classes]
    return {
        at: keys[label]
        for at, label in zip(dataset.table[column], dataset.table["label"], strict=True)
    }


def picture(seed, size=8):
    return Image.fromarray(np.random.default_rng(seed).integers(0, 256, (size, size, 3), np.uint8))


def make_files(root, names):
    for number, name in enumerate(names):
        (file := Path(root, name)).parent.mkdir(parents=True, exist_ok=True)
        picture(number).save(file, "PNG")
    return Path(root)


def clothes_folder(root, per_class=20, classes=("bag", "sneaker", "trousers"), size=28):
    with np.load(BUILTIN / "fashion/images.npz") as arrays:
        images, labels = arrays["val_images"], arrays["val_labels"]
    for name in classes:
        Path(root, name).mkdir(parents=True)
        for number, image in enumerate(images[labels == NAMES.index(name)][:per_class]):
            Image.fromarray(image).resize((size, size)).save(Path(root, name, f"{number}.png"))
    return str(root)


def make_batch(inputs, labels, ids=None, seed=0):
    ids = range(len(labels)) if ids is None else ids
    prompts = [NAMES[label] for label in labels.tolist()]
    return Batch.of(inputs, labels, prompts, Noise.of(seed, ids, inputs.device))


def apply(method, models, inputs, labels, ids=None, **settings):
    row = MethodRow(method=method, **settings)
    return method_function(row)(make_batch(inputs, labels, ids), models, row.settings)


def error_rate(models, images, labels):
    with torch.no_grad():
        return float((models.classifier(as_saved(images)).argmax(1) != labels).float().mean())


def image_bytes(root):
    return {file.relative_to(root): file.read_bytes() for file in root.glob("images/*/*.png")}


@contextlib.contextmanager
def started(*arguments, **options):
    """The command in the background, writing to run.log. It is killed whole when the block ends."""
    with Path("run.log").open("w") as log:
        command = [RISKGEN, *arguments]
        run = subprocess.Popen(command, stdout=log, stderr=log, start_new_session=True, **options)
    try:
        yield run
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(run.pid, signal.SIGKILL)
        run.wait()


def wait_for(condition, run, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert run.poll() is None and time.monotonic() < deadline, Path("run.log").read_text()[
            -4000:
        ]
        time.sleep(0.01)

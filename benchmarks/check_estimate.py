"""`riskgen check`'s estimate against the real time of two studies. Run it on an idle machine.

Usage: check_estimate.py [STUDY ...]. It reads cifar10/ in data/, or in the folder that
RISKGEN_TEST_DATA names. engineer.py makes the same comparison on its studies.
"""

import json
import os
import re
import sys
import tempfile
from pathlib import Path

import pandas as pd
import yaml
from common import riskgen, show

DATA = Path(os.environ.get("RISKGEN_TEST_DATA", "data")).resolve()
DEMO = Path(__file__).resolve().parents[1] / "config/config.yaml"
DOWNLOADS = Path("resources").resolve()
SECONDS = {"s": 1, "min": 60, "h": 3600}


def demo() -> dict:
    """Many small jobs: generators, attacks and retraining."""
    return yaml.safe_load(DEMO.read_text())


def cifar10() -> dict:
    """A few long jobs: two networks are trained, and TAIGen runs on a downloaded DDPM."""
    limit = {"train": 5000, "test": 1000}
    data = {"path": str(DATA / "cifar10"), "limit": limit, "judge": "builtin:judge-cnn"}
    methods = {"taigen": {"diffusion": "ddpm"}, "mifgsm": {}}
    return {
        "study": "cifar10",
        "datasets": {"d": data},
        "classifiers": {"c": {"model": "builtin:small-resnet", "train": {"epochs": 8}}},
        "diffusion": {"ddpm": "google/ddpm-cifar10-32"},
        "experiments": {"a": {"targets": ["c"], "images": 256, "methods": methods}},
    }


def estimates(text: str) -> list[float]:
    found = re.findall(r"about ([\d.]+) (s|min|h) on", text)
    return [float(number) * SECONDS[unit] for number, unit in found]


def measure(name: str) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as place:
        study = STUDIES[name]() | {"downloads": str(DOWNLOADS)}
        Path(place, "study.json").write_text(json.dumps(study))
        riskgen(Path(place), "check", "study.json")  # fetches the downloads
        return checked_and_run(Path(place), "study.json")


def checked_and_run(folder: Path, study: str) -> dict[str, float]:
    checked, checking = riskgen(folder, "check", study)
    ran, running = riskgen(folder, "run", study)
    print(checked, ran, sep="\n", flush=True)
    return {
        "check, s": checking,
        "estimate, s": (estimate := estimates(checked)[0]),
        "run, s": running,
        "estimate / run": estimate / running,
        "lines printed": len(ran.splitlines()),
    }


STUDIES = {each.__name__: each for each in (demo, cifar10)}

if __name__ == "__main__":
    rows = {name: measure(name) for name in sys.argv[1:] or STUDIES}
    show(f"On {os.cpu_count()} cores", pd.DataFrame(rows).T)

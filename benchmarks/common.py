"""What the benchmarks share. Each prints ratios from one run, in a folder that starts empty."""

import contextlib
import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pandas as pd


def riskgen(folder: Path, *arguments: str) -> tuple[str, float]:
    """What the command prints, and its seconds."""
    command = [sys.executable, "-c", "from riskgen.cli import main; main()", *arguments]
    started = time.perf_counter()
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
    if done.returncode:
        sys.exit((done.stdout + done.stderr)[-3000:])
    return done.stdout + done.stderr, time.perf_counter() - started


@contextlib.contextmanager
def fresh_run(study: dict[str, Any]) -> Iterator[Path]:
    """Run a study through the command, one job at a time so that none disturbs another's clock."""
    study = study | {
        "study": "benchmark",
        "threads": 256,
        "diagnose": False,
        "downloads": str(Path("resources").resolve()),
    }
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "study.json").write_text(json.dumps(study))
        riskgen(Path(folder), "run", "study.json")
        root = Path(folder, "results/benchmark")
        print("Hardware:", *json.loads((root / "provenance.json").read_bytes())["hardware"])
        yield root


def read_samples(root: Path) -> pd.DataFrame:
    rows = pd.read_csv(root / "samples.csv")
    rows["error"] = 100 * (rows["prediction"] != rows["label"])
    rows["agreement"] = 100 * (rows["judge"] == rows["label"])
    for column in ("verified", "lasting", "shared"):
        rows[column] = 100 * rows[column].eq(True)
    return rows


def show(title: str, table: pd.DataFrame) -> None:
    print(f"\n{title}\n{table.to_string(float_format=lambda value: f'{value:.4g}')}\n", flush=True)

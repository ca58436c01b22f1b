"""Which GPUs a run may use, found without importing torch, and one card for each job."""

import logging
import os
import shutil
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

log = logging.getLogger(__name__)


def visible_gpus() -> list[str]:
    if not shutil.which("nvidia-smi"):
        return []
    if (chosen := os.environ.get("CUDA_VISIBLE_DEVICES")) is not None:
        return [card.strip() for card in chosen.split(",") if card.strip() not in ("", "-1")]
    return _uuids()


def _uuids() -> list[str]:
    """CUDA and nvidia-smi may number the cards differently, but agree on these."""
    query = ["nvidia-smi", "--query-gpu=uuid", "--format=csv,noheader"]
    found = subprocess.run(query, capture_output=True, text=True, check=False)
    return found.stdout.split() if found.returncode == 0 else []


def _lock_name(card: str, uuids: list[str]) -> str:
    """One name for a card, whether it was given by its number, its UUID or the start of that."""
    if card.isdecimal() and int(card) < len(uuids):
        return uuids[int(card)]
    return next((each for each in uuids if each.startswith(card)), card.replace("/", "-"))


@contextmanager
def one_gpu() -> Iterator[None]:
    """Hide all cards but a free one. Snakemake counts GPUs but assigns none. Enter before CUDA."""
    cards = visible_gpus()
    if not cards or (len(cards) == 1 and "SLURM_JOB_ID" in os.environ):
        yield
        return
    locks = Path(tempfile.gettempdir(), f"riskgen-gpus-{os.getuid()}")
    locks.mkdir(exist_ok=True)
    uuids = _uuids()
    while True:
        for card in cards:
            try:
                held = FileLock(locks / f"{_lock_name(card, uuids)}.lock").acquire(blocking=False)
            except Timeout:
                continue
            with held:
                os.environ["CUDA_VISIBLE_DEVICES"] = card
                log.info("Took GPU %s", card)
                yield
            return
        time.sleep(1)

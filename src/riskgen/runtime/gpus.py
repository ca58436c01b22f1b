"""Finds the GPUs that a run may use, without importing torch, and gives each job one."""

import logging
import os
import re
import shutil
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import zip_longest
from pathlib import Path
from typing import Any, NamedTuple

from filelock import FileLock, Timeout

log = logging.getLogger(__name__)


class Card(NamedTuple):
    name: str
    driver: int  # its major version
    capability: float | None  # old drivers do not report it


def is_gpu_job(resources: Any) -> bool:
    """Tell whether these Snakemake resources hold a card, which some clusters call a `gres`."""
    return bool(resources.get("gpu")) or is_card(resources.get("gres"))


def is_card(gres: object) -> bool:
    """Tell whether this is one of SLURM's names for a GPU, or for a share of one."""
    return str(gres).partition(":")[0] in ("gpu", "shard", "mps")


def visible_gpus() -> list[str]:
    if not shutil.which("nvidia-smi"):
        return []
    if (chosen := os.environ.get("CUDA_VISIBLE_DEVICES")) is not None:
        return [card.strip() for card in chosen.split(",") if card.strip() not in ("", "-1")]
    return _uuids()


def visible_cards() -> list[Card]:
    if not (chosen := visible_gpus()):
        return []
    uuids, cards = _uuids(), {}
    facts = map(_query, ("name", "driver_version", "compute_cap"))
    for uuid, name, driver, capability in zip_longest(uuids, *facts, fillvalue=""):
        number = float(capability) if re.fullmatch(r"\d+\.\d", capability) else None
        cards[uuid] = Card(name, int(driver.partition(".")[0]), number)
    names = {_lock_name(each, uuids) for each in chosen}
    # A MIG slice has a UUID of its own.
    return [card for uuid, card in cards.items() if uuid in names] or [*cards.values()]


def _uuids() -> list[str]:
    """List the cards' UUIDs, on which CUDA and nvidia-smi agree even if their numbers differ."""
    return _query("uuid")


def _query(field: str) -> list[str]:
    query = ["nvidia-smi", f"--query-gpu={field}", "--format=csv,noheader"]
    found = subprocess.run(query, capture_output=True, text=True, check=False)
    return found.stdout.strip().splitlines() if found.returncode == 0 else []


def _lock_name(card: str, uuids: list[str]) -> str:
    """Return one name for a card, given by its number, its UUID or the start of that."""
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

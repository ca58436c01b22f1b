"""Runs a job's step, and defines the context that the step gets besides its job."""

from __future__ import annotations

import importlib
import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from filelock import FileLock, Timeout

from riskgen.runtime.files import atomic, remove, require_links, write_text
from riskgen.runtime.made import record_made
from riskgen.runtime.seeds import fingerprint
from riskgen.steps.job import Job
from riskgen.study.config import Compute

if TYPE_CHECKING:
    from riskgen.runtime.devices import Hardware

log = logging.getLogger(__name__)
TRAINED = ".trained"


@dataclass(frozen=True)
class Limits:
    """Limits say where a job stops when it is only being tried."""

    images: int | None = None  # about this many of a dataset are read
    batches: int | None = None  # of a shard


NO_LIMITS = Limits()


@dataclass
class Context:
    output: Path  # where the result ends up
    draft: Path  # where the step writes it
    compute: Compute
    limits: Limits = NO_LIMITS

    @cached_property
    def hardware(self) -> Hardware:
        from riskgen.runtime.devices import Hardware

        return Hardware.of(self.compute)

    def scratch(self, *settings: object) -> Path:
        """Return a folder that survives a kill, and that a run with other settings never sees."""
        return _scratch_root(self.output) / fingerprint(*settings)[:16]

    def kept(self, key: str) -> Path:
        """Return a place for trained weights that outlives the output.

        Training on a GPU does not repeat to the bit. Were it redone for an unrelated edit to the
        study, the new weights would make every image stale.
        """
        write_text(use_of_trained(self.output), key)
        return self.output.with_name(TRAINED) / key


def use_of_trained(output: Path) -> Path:
    """Return the file that names the kept weights behind an output."""
    return output.with_name(TRAINED) / ".used" / output.name


def _scratch_root(output: Path) -> Path:
    return output.with_name(f".unfinished-{output.name}")


def run_job(
    job: Job,
    output: Path,
    compute: Compute,
    limits: Limits = NO_LIMITS,
    on_wait: Callable[[str | None], None] = lambda note: None,
) -> None:
    """Make `output`. `on_wait` gets a note if the job has to wait, and None when it goes on."""
    module, _, function = job.function.partition(":")
    step = getattr(importlib.import_module(f"riskgen.steps.{module}"), function)
    with _sole_writer_of(output, on_wait):
        if job.shared and output.exists():
            return
        for path in job.paths():
            require_links(path)
        with atomic(output, sole_writer=True) as draft:
            step(job, Context(output, draft, compute, limits))
            if draft.is_dir() and not job.shared:
                record_made(output, draft)
        remove(_scratch_root(output))


@contextmanager
def _sole_writer_of(output: Path, on_wait: Callable[[str | None], None]) -> Iterator[None]:
    """Hold an output's lock, and wait for it if need be.

    A cluster's job may outlive its run, and two studies may want the same download.
    """
    lock = FileLock(output.with_name(".locks") / output.name)
    try:
        held = lock.acquire(blocking=False)
    except Timeout:
        log.warning(note := f"Waiting for another job, which is still making {output}.")
        on_wait(note)
        held = lock.acquire()
        on_wait(None)
    with held:
        yield

"""How far a study is, read from the files that its run and its jobs leave."""

import fcntl
import time
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from pydantic import BaseModel

from riskgen.errors import UserError
from riskgen.runtime.progress import Progress

# A job writes its cause of failure beforehand under this suffix, in case it is killed.
IF_KILLED = ".if-killed"


class PlannedShard(BaseModel):
    output: Path
    of: str  # its set of images
    images: int | None


class Agenda(BaseModel):
    started: float
    study: Path | None = None  # its snapshot
    shards: list[PlannedShard]
    pending: set[Path]  # the outputs of the jobs that the run set out to do


@dataclass(frozen=True)
class Folder:
    """results/<study>/"""

    root: Path

    @property
    def agenda(self) -> Path:
        return self.root / "work" / "agenda.json"

    @property
    def failures(self) -> Path:
        return self.root / "logs" / "failures"

    def receipt(self, rule: str, name: str) -> Path:
        """Where a finished job leaves a hash of what it was told."""
        return self.root / "work" / "receipts" / rule / name

    def lock(self) -> IO[str]:
        """Held until the file is closed or its process ends. If it is taken: BlockingIOError."""
        (file := self.root / "work" / "run.lock").parent.mkdir(parents=True, exist_ok=True)
        stream = file.open("a")
        try:
            fcntl.flock(stream, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            time.sleep(0.5)  # `is_running` takes it for a moment
            fcntl.flock(stream, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError as error:
            raise UserError(
                f"The file system of {self.root} has no flock ({error.strerror}), so a killed job "
                "would block its retry for ever. Run elsewhere, or mount it with flock."
            ) from None
        return stream

    def is_running(self) -> bool:
        try:
            with (self.root / "work" / "run.lock").open() as stream:
                fcntl.flock(stream, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except OSError as error:
            return isinstance(error, BlockingIOError)
        return False

    def causes(self, running: bool) -> list[str]:
        causes = set()
        for file in self.failures.glob("[!.]*"):
            if not (running and file.suffix == IF_KILLED):
                with suppress(FileNotFoundError):  # its job is being tried again
                    causes.add(file.read_text("utf-8"))
        return sorted(causes)


@dataclass
class Tally:
    done: int = 0
    total: int = 0
    made: int = 0  # in this run
    seconds: float = 0.0  # that those took
    since: float = float("inf")


def status_of(folder: Folder) -> str:
    if not folder.agenda.exists():
        raise UserError(f"{folder.root} has not been run from this folder.")
    agenda, running = _read(folder), folder.is_running()
    state = "running" if running else "stopped" if _jobs_left(agenda) else "finished"
    lines = [f"{folder.root}: {state}", progress_line(folder, running)]
    lines += [f"{each.done:>9,} of {each.total:<9,} {k}" for k, each in _tallies(agenda).items()]
    return "\n".join([*lines, *(f"Failed: {cause}" for cause in folder.causes(running))])


def progress_line(folder: Folder, running: bool = True) -> str:
    agenda = _read(folder)
    tallies = list(_tallies(agenda).values())
    done, total = sum(each.done for each in tallies), sum(each.total for each in tallies)
    made, seconds = sum(each.made for each in tallies), sum(each.seconds for each in tallies)
    parts = [f"{done:,} of {total:,} images"]
    if running and seconds and done < total:
        elapsed = time.time() - min(each.since for each in tallies)
        # A set that has not started is taken to cost what the others do.
        work_left = sum(
            (each.total - each.done) * (each.seconds / each.made if each.made else seconds / made)
            for each in tallies
        )
        left = duration(work_left * elapsed / seconds)
        parts += [f"{60 * made / elapsed:,.1f} a minute", f"about {left} left for the images"]
    return f"{', '.join(parts)}; {_jobs_left(agenda)} of {len(agenda.pending)} jobs to go"


def duration(seconds: float) -> str:
    if seconds < 120:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 7200 else f"{seconds / 3600:.1f} h"


def _read(folder: Folder) -> Agenda:
    return Agenda.model_validate_json(folder.agenda.read_bytes())


def _jobs_left(agenda: Agenda) -> int:
    return sum(not _written_since(output, agenda.started) for output in agenda.pending)


def _written_since(output: Path, moment: float) -> bool:
    try:
        return output.stat().st_mtime >= moment
    except FileNotFoundError:
        return False


def _tallies(agenda: Agenda) -> dict[str, Tally]:
    tallies: dict[str, Tally] = defaultdict(Tally)
    for shard in agenda.shards:
        tally, progress = tallies[shard.of], Progress.read(shard.output)
        fresh = progress and progress.started >= agenda.started
        # A finished shard that is to run again may have to remake every image.
        if progress and shard.output in agenda.pending and not fresh:
            progress = progress if progress.done < progress.total else None
        tally.total += progress.total if progress else shard.images or 0
        tally.done += progress.done if progress else 0
        if progress and fresh and progress.made:
            tally.made += progress.made
            tally.seconds += progress.seconds
            tally.since = min(tally.since, progress.started)
    return tallies

"""Tells how far a study is, from the files that its run and its jobs leave."""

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
# Under this one, it says what it is waiting for.
WAITING = ".waiting"


class PlannedShard(BaseModel):
    output: Path
    of: str  # its set of images
    images: int | None


class Agenda(BaseModel):
    started: float
    study: Path | None = None  # its snapshot
    shards: list[PlannedShard]
    pending: set[Path]  # the outputs of the jobs that the run set out to do
    # By phase, each of those outputs with its job's `<rule>-<name>`.
    phases: dict[str, dict[Path, str]] = {}


@dataclass
class Tally:
    done: int = 0
    total: int = 0
    running: int = 0


@dataclass
class Overview:
    """An overview counts the jobs of a run by phase, and the images of its study by set."""

    phases: dict[str, Tally]
    sets: dict[str, Tally]

    @property
    def jobs(self) -> Tally:
        return _sum(self.phases)

    @property
    def images(self) -> Tally:
        return _sum(self.sets)


def _sum(tallies: dict[str, Tally]) -> Tally:
    parts = tallies.values()
    return Tally(sum(each.done for each in parts), sum(each.total for each in parts))


@dataclass(frozen=True)
class Folder:
    """A folder names the places in results/<study>/ where a run keeps its own records."""

    root: Path

    @property
    def agenda(self) -> Path:
        return self.root / "work" / "agenda.json"

    @property
    def snapshots(self) -> Path:
        return self.root / "work" / "studies"

    @property
    def lock_file(self) -> Path:
        return self.root / "work" / "run.lock"

    @property
    def findings(self) -> Path:
        return self.root / "work" / "findings.txt"

    @property
    def failures(self) -> Path:
        return self.root / "logs" / "failures"

    def log(self, rule: str, name: str) -> Path:
        return self.root / "logs" / rule / f"{name}.log"

    def receipt(self, rule: str, name: str) -> Path:
        """Return where a finished job leaves a hash of what it was told."""
        return self.root / "work" / "receipts" / rule / name

    def lock(self) -> IO[str]:
        """Lock the folder for as long as the returned file is open, or raise BlockingIOError."""
        self.lock_file.parent.mkdir(parents=True, exist_ok=True)
        stream = self.lock_file.open("a")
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
            with self.lock_file.open() as stream:
                fcntl.flock(stream, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except OSError as error:
            return isinstance(error, BlockingIOError)
        return False

    def running_jobs(self) -> set[str]:
        """Return each running job's `<rule>-<name>`.

        A job that was killed stays until it is retried.
        """
        return {file.stem for file in self.failures.glob(f"[!.]*{IF_KILLED}")}

    def usage(self, rule: str, name: str) -> Path:
        """Return the place of the table of a job's time and memory."""
        return self.root / "benchmarks" / rule / f"{name}.tsv"

    def causes(self, running: bool) -> list[str]:
        return self._notes(".txt") if running else self._notes(".txt", IF_KILLED)

    def waits(self) -> list[str]:
        return self._notes(WAITING)

    def _notes(self, *suffixes: str) -> list[str]:
        notes = set()
        for file in self.failures.glob("[!.]*"):
            if file.suffix in suffixes:
                with suppress(FileNotFoundError):  # its job is being tried again
                    notes.add(file.read_text("utf-8"))
        return sorted(notes)


def overview_of(folder: Folder, agenda: Agenda) -> Overview:
    running = folder.running_jobs()
    phases = {
        phase: Tally(
            done=sum(written_since(output, agenda.started) for output in jobs),
            total=len(jobs),
            running=len(running.intersection(jobs.values())),
        )
        for phase, jobs in agenda.phases.items()
    }
    return Overview(phases, _images_by_set(agenda))


def status_of(folder: Folder) -> str:
    if not folder.agenda.exists():
        raise UserError(f"{folder.root} has not been run from this folder.")
    agenda, running = Agenda.model_validate_json(folder.agenda.read_bytes()), folder.is_running()
    left = sum(not written_since(output, agenda.started) for output in agenda.pending)
    images = (overview := overview_of(folder, agenda)).images
    lines = [
        f"{folder.root}: {'running' if running else 'stopped' if left else 'finished'}",
        f"{images.done:,} of {images.total:,} images; {left} of {len(agenda.pending)} jobs to go",
    ]
    phases = {f"jobs: {name}": each for name, each in overview.phases.items() if running and left}
    for name, each in (phases | overview.sets).items():
        lines.append(f"{each.done:>9,} of {each.total:<9,} {name}")
    lines += folder.waits() if running else []
    return "\n".join([*lines, *(f"Failed: {cause}" for cause in folder.causes(running))])


def written_since(output: Path, moment: float) -> bool:
    try:
        return output.stat().st_mtime >= moment
    except FileNotFoundError:
        return False


def _images_by_set(agenda: Agenda) -> dict[str, Tally]:
    tallies: dict[str, Tally] = defaultdict(Tally)
    for shard in agenda.shards:
        tally, progress = tallies[shard.of], Progress.read(shard.output)
        fresh = progress and progress.started >= agenda.started
        # A finished shard that is to run again may have to remake every image.
        if progress and shard.output in agenda.pending and not fresh:
            progress = progress if progress.done < progress.total else None
        tally.total += progress.total if progress else shard.images or 0
        tally.done += progress.done if progress else 0
    return tallies

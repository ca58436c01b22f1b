"""Shows a run's progress as bars on a terminal, and anywhere else as a plain line now and then."""

import sys
import time

from rich.console import Console
from rich.progress import BarColumn, Progress, SpinnerColumn, TaskID, TextColumn

from riskgen.runtime.terminal import duration, say
from riskgen.workflow.status import Overview

# The lines thin out, so that a slow machine prints few more than a quick one.
FIRST_PAUSE, PAUSE_GROWTH, LONGEST_PAUSE = 15, 1.25, 900


class Lines:
    def __init__(self) -> None:
        self._started = self._last = time.monotonic()
        self._pause: float = FIRST_PAUSE

    def show(self, overview: Overview) -> None:
        now, jobs, images = time.monotonic(), overview.jobs, overview.images
        if now - self._last >= self._pause and jobs.done < jobs.total:
            self._last, self._pause = now, min(LONGEST_PAUSE, self._pause * PAUSE_GROWTH)
            done = f"{jobs.done} of {jobs.total} jobs"
            done += f" and {images.done:,} of {images.total:,} images" if images.total else ""
            at_work = ", ".join(k.lower() for k, each in overview.phases.items() if each.running)
            doing = f"; now {at_work}" if at_work else ""
            say(f"after {duration(now - self._started)}, {done} done{doing}")

    def close(self) -> None:
        pass


class Bars:
    def __init__(self, console: Console) -> None:
        self._bars = Progress(
            SpinnerColumn(finished_text=" "),
            TextColumn("{task.description}"),
            BarColumn(),
            TextColumn("{task.fields[note]}"),
            console=console,
            refresh_per_second=4,
        )
        self._started = time.monotonic()
        self._tasks: dict[str, TaskID] = {}

    def show(self, overview: Overview) -> None:
        for name, each in overview.phases.items():
            note = f"{each.done} of {each.total} jobs"
            self._set(name, each.done / each.total, note, each.running > 0)
        if (images := overview.images).total:
            note = f"{images.done:,} of {images.total:,}"
            self._set("Images", images.done / images.total, note, False)
        share = overview.jobs.done / (overview.jobs.total or 1)
        self._set("In all", share, duration(time.monotonic() - self._started), False)
        self._bars.start()

    def close(self) -> None:
        self._bars.stop()

    def _set(self, name: str, share: float, note: str, spins: bool) -> None:
        if name not in self._tasks:
            self._tasks[name] = self._bars.add_task(name, total=1, note=note)
        self._bars.update(self._tasks[name], completed=share, note=note)
        # rich spins for every task that has no finishing time.
        self._bars.tasks[self._tasks[name]].finished_time = None if spins else 0.0


def display_for(has_the_terminal: bool, coloured: bool) -> Lines | Bars:
    """Return bars for a terminal that is ours alone, and otherwise lines.

    Bars would be torn up by Snakemake's own output.
    """
    console = Console(stderr=True, no_color=None if coloured else True)
    live = has_the_terminal and sys.stderr.isatty() and console.is_interactive
    return Bars(console) if live else Lines()

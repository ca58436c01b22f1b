"""Tells the terminal how a run is going, from a thread beside Snakemake's scheduler."""

import threading
import time
from contextlib import suppress

from riskgen.runtime.terminal import say
from riskgen.steps.graph import Graph
from riskgen.workflow.display import Bars, Lines
from riskgen.workflow.status import Agenda, Folder, overview_of, written_since

# Looking at a study of thousands of jobs must not take a core from them.
LOOK_SECONDS, REST_FACTOR = 1.0, 50
READY_EARLY = {"collect_real_images": "the real errors and the suspect labels"}


class Narrator:
    def __init__(self, graph: Graph, agenda: Agenda, display: Lines | Bars) -> None:
        self._folder, self._agenda, self._display = Folder(graph.root), agenda, display
        self._early = graph.of_rule(*READY_EARLY)
        self._told: set[str] = set()
        self._ended = threading.Event()
        self._thread = threading.Thread(target=self._follow, daemon=True)
        self._thread.start()

    def stop(self) -> None:
        self._ended.set()
        self._thread.join()

    def _follow(self) -> None:
        try:
            pause = 0.0
            while not self._ended.wait(pause):
                started = time.thread_time()
                self._tell(self._news())
                self._update()
                pause = max(LOOK_SECONDS, REST_FACTOR * (time.thread_time() - started))
            self._update()
        finally:
            self._display.close()

    def _update(self) -> None:
        # A job that is tried again takes its files away.
        with suppress(OSError):
            self._display.show(overview_of(self._folder, self._agenda))

    def _news(self) -> list[str]:
        ready = [
            f"You can already read {output}: {READY_EARLY[node.rule]}."
            for output, node in self._early.items()
            if written_since(output, self._agenda.started)
        ]
        return [*self._folder.causes(running=True), *self._folder.waits(), *ready]

    def _tell(self, news: list[str]) -> None:
        for message in news:
            if message not in self._told:
                self._told.add(message)
                say(message)

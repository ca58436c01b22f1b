"""Tells the terminal how a run is going, from a thread beside Snakemake's scheduler."""

import threading
import time
from contextlib import suppress

from riskgen.runtime.files import write_text
from riskgen.workflow.display import Bars, Lines, say
from riskgen.workflow.forecast import Forecaster

# Looking at a study of thousands of jobs must not take a core from them.
LOOK_SECONDS, REST_FACTOR = 1.0, 50
READY_EARLY = {"collect_real_images": "the real errors and the suspect labels"}


class Narrator:
    def __init__(self, forecaster: Forecaster, display: Lines | Bars | None) -> None:
        """With no display it only keeps `riskgen status` informed."""
        self._forecaster, self._display = forecaster, display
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
            if self._display:
                self._display.close()

    def _update(self) -> None:
        # A job that is tried again takes its files away, and a disk may be full.
        with suppress(OSError):
            forecast = self._forecaster.look()
            if self._display:
                self._display.show(forecast)
            write_text(self._forecaster.folder.forecast, forecast.model_dump_json())

    def _news(self) -> list[str]:
        nodes = self._forecaster.graph.nodes
        return self._forecaster.folder.causes(running=True) + [
            f"You can already read {output}: {READY_EARLY[nodes[output].rule]}."
            for output in self._forecaster.finished
            if nodes[output].rule in READY_EARLY
        ]

    def _tell(self, news: list[str]) -> None:
        for message in news:
            if self._display and message not in self._told:
                self._told.add(message)
                say(message)

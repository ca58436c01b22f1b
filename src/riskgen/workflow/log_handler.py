"""The logger plugin behind `riskgen run`. It leaves Snakemake's account of each job to its log."""

import logging
import sys
from collections.abc import Callable

from snakemake_interface_logger_plugins.base import LogHandlerBase
from snakemake_interface_logger_plugins.common import LogEvent

from riskgen.workflow.snakemake_internals import PREAMBLE, WORTH_SAYING


class LogHandler(LogHandlerBase):
    writes_to_file = has_filter = has_formatter = needs_rulegraph = False

    def __post_init__(self) -> None:
        self._started = False
        # The workflow sets this once it has a plan.
        self.failure_is_explained: Callable[[], bool] = lambda: False

    @property
    def writes_to_stream(self) -> bool:
        """Tell whether this handler has the terminal. If not, Snakemake writes there as usual."""
        asked = self.common_settings
        details = asked.verbose or asked.printshellcmds or asked.debug_dag or asked.show_failed_logs
        return not (asked.dryrun or details)

    def emit(self, record: logging.LogRecord) -> None:
        if getattr(record, "event", None) == LogEvent.WORKFLOW_STARTED:
            self._started = True
        if self.writes_to_stream and self._matters(record):
            # Looked up each time: while bars are shown, rich stands in for it.
            print(self.format(record), file=sys.stderr, flush=True)

    def _matters(self, record: logging.LogRecord) -> bool:
        if record.levelno >= logging.ERROR:
            return not self.failure_is_explained()
        if record.levelno >= logging.WARNING:
            return True
        # Options such as --lint and --report start no run, and what they log is their answer.
        if not self._started:
            return not record.getMessage().startswith(PREAMBLE)
        return record.getMessage().startswith(WORTH_SAYING)

"""Holds the hooks that Snakemake calls at the start and the end of a run."""

import atexit
import os
import signal
import sys
import threading
import time
from pathlib import Path
from types import FrameType

from riskgen.errors import UserError, some
from riskgen.planning.phases import by_phase
from riskgen.runtime.files import remove, write_text
from riskgen.runtime.terminal import harmless, say
from riskgen.runtime.threads import wait_politely
from riskgen.steps import jobs
from riskgen.steps.graph import Graph
from riskgen.workflow.downloads import hide_former_tokens, prepare_downloads
from riskgen.workflow.log_handler import LogHandler
from riskgen.workflow.outdated import set_aside_outdated
from riskgen.workflow.planned import SNAPSHOT, PlannedStudy, stop
from riskgen.workflow.script import RUN_LOCK
from riskgen.workflow.status import Agenda, Folder, PlannedShard
from riskgen.workflow.warm import start_server

INTERRUPTED = 128 + signal.SIGINT


class Run:
    def __init__(self, study: PlannedStudy) -> None:
        self._study, self._snakemake, self._graph = study, study.snakemake, study.plan.graph
        self._folder = Folder(self._graph.root)
        self._last_words: list[str] = []
        self._has_started = self._is_interrupted = False
        self._handlers = [
            each
            for each in self._snakemake.log_handlers
            if isinstance(each, LogHandler) and each.writes_to_stream
        ]
        if self._snakemake.is_main_process:
            # Snakemake goes on writing after its hooks, and calls none if it has nothing to do.
            atexit.register(self._end)

    def start(self) -> None:
        self._has_started, folder, snakemake = True, self._folder, self._snakemake
        self._refuse_stale_results()
        pending = snakemake.pending & self._graph.nodes.keys()
        try:
            # The system drops this lock with its process, where Snakemake's would outlive a kill.
            self._lock = folder.lock()
            remove(folder.failures)
            prepare_downloads(self._graph, pending, snakemake.keeps_going)
            for note in set_aside_outdated(self._graph, pending):
                say(note)
            hide_former_tokens(folder)
        except BlockingIOError:
            stop(f"{folder.root} is in use by another run. `riskgen status` shows its progress.")
        except (UserError, OSError) as error:
            stop(error)
        for handler in self._handlers:
            handler.failure_is_explained = self._failure_is_explained
        os.environ[SNAPSHOT] = str(snapshot := self._study.snapshot)
        wait_politely()
        snakemake.drop_usual_rate_limit()
        if not snakemake.on_cluster:
            os.environ[RUN_LOCK] = str(folder.lock_file)
            if not snakemake.deploys_software:
                start_server(self._graph, pending, snapshot)
        agenda = agenda_of(self._graph, pending, snapshot)
        write_text(folder.agenda, agenda.model_dump_json())
        self._narrate(agenda)
        is_main_thread = threading.current_thread() is threading.main_thread()
        if is_main_thread and signal.getsignal(signal.SIGINT) != signal.SIG_IGN:
            signal.signal(signal.SIGINT, self._interrupt)

    def succeeded(self) -> None:
        report, findings = self._graph.output("report"), self._folder.findings
        if report in self._snakemake.wanted:
            if findings.exists():
                self._last_words.append(findings.read_text("utf-8").strip())
            tables = self._folder.root / "tables"
            self._last_words.append(f"riskgen: Open {report}. The tables are in {tables}.")

    def failed(self, logs: list[str]) -> None:
        self._last_words += [f"riskgen: {each}" for each in self._folder.causes(running=False)]
        if self._handlers:
            where = ", ".join(map(os.path.relpath, logs))
            self._last_words.insert(0, f"The run stopped. Snakemake's log: {where}")

    def _interrupt(self, number: int, frame: FrameType | None) -> None:
        self._is_interrupted = True
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        raise KeyboardInterrupt

    def _failure_is_explained(self) -> bool:
        return self._is_interrupted or bool(self._folder.causes(running=True))

    def _narrate(self, agenda: Agenda) -> None:
        # Not at the top: every job on a cluster reads the Snakefile, and needs no bars.
        from riskgen.workflow.display import display_for
        from riskgen.workflow.narrator import Narrator

        if not self._snakemake.is_silent:
            display = display_for(bool(self._handlers), self._snakemake.is_coloured)
            # It is stopped before `_end`, which was registered earlier.
            atexit.register(Narrator(self._graph, agenda, display).stop)

    def _refuse_stale_results(self) -> None:
        if left_out := self._snakemake.passed_over:
            stop(
                f"Snakemake did not plan to make {some(sorted(left_out))} again, though out of "
                "date. Allow their rules, or name them after --forcerun."
            )

    def _end(self) -> None:
        if self._is_interrupted:
            print("\nriskgen: Interrupted. The same command goes on from here.", file=sys.stderr)
            sys.stderr.flush()
            os._exit(INTERRUPTED)
        if not self._has_started and self._snakemake.came_to_run_jobs:
            # As a module, the workflow gets no hooks even where jobs have run.
            self._refuse_stale_results()
            if self._handlers and not self._snakemake.in_a_module:
                self.succeeded()
        for text in self._last_words:
            print(f"\n{harmless(text)}", file=sys.stderr)


def agenda_of(graph: Graph, pending: set[Path], snapshot: Path | None) -> Agenda:
    shards = [
        PlannedShard(output=output, images=node.job.planned, of=Path(node.job.store).name)
        for output, node in graph.nodes.items()
        if isinstance(node.job, jobs.Shard)
    ]
    labels = {k: f"{rule}-{name or rule}" for k, (rule, name, _) in graph.nodes.items()}
    phases = {
        str(phase): {output: labels[output] for output in outputs}
        for phase, outputs in by_phase(graph, pending).items()
    }
    return Agenda(
        started=time.time(), study=snapshot, shards=shards, pending=pending, phases=phases
    )

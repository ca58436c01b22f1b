"""The start and the end of a run."""

import atexit
import json
import os
import sys
import threading
import time
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from riskgen.errors import UserError
from riskgen.planning.plan import Plan
from riskgen.runtime.files import remove, write_text
from riskgen.runtime.seeds import fingerprint
from riskgen.study import jobs
from riskgen.workflow.outdated import set_aside_outdated
from riskgen.workflow.planned import SNAPSHOT, stop
from riskgen.workflow.status import Agenda, Folder, PlannedShard, progress_line

LOOK_SECONDS, PRINT_SECONDS = 2, 20
_held: list[object] = []


def start_run(workflow: Any, plan: Plan, config: dict[str, Any]) -> None:
    folder = Folder(plan.graph.root)
    try:
        # The system drops this lock with its process, where Snakemake's would outlive a kill.
        _held.append(folder.lock())
    except UserError as error:
        stop(error)
    except BlockingIOError:
        stop(f"{folder.root} is in use by another run. `riskgen status` shows its progress.")
    remove(folder.failures)
    snapshot = folder.root / "work" / "studies" / f"{fingerprint(config)[:16]}.json"
    write_text(snapshot, json.dumps(config, default=str))
    os.environ[SNAPSHOT] = str(snapshot)
    pending = {Path(job.output[0]) for job in workflow.dag.needrun_jobs() if job.output}
    set_aside_outdated(plan.graph, pending)
    write_text(folder.agenda, _agenda(plan, pending, snapshot).model_dump_json())
    if not workflow.output_settings.quiet or "all" not in map(str, workflow.output_settings.quiet):
        threading.Thread(target=_narrate, args=[folder], daemon=True).start()


def show_failures(plan: Plan) -> None:
    _say_last(Folder(plan.graph.root).causes(running=False))


def show_results(workflow: Any, plan: Plan) -> None:
    report = plan.graph.output("report")
    if report in {Path(job.output[0]) for job in workflow.dag.jobs if job.output}:
        _say_last([f"Open {report}. The tables are in {plan.graph.root / 'tables'}."])


def _say_last(messages: Iterable[str]) -> None:
    """Snakemake goes on writing after its hooks."""
    text = "".join(f"\nriskgen: {each}\n" for each in messages)
    atexit.register(print, text, end="", file=sys.stderr)


def _agenda(plan: Plan, pending: set[Path], snapshot: Path) -> Agenda:
    shards = [
        PlannedShard(output=output, images=node.job.planned, of=Path(node.job.store).name)
        for output, node in plan.graph.nodes.items()
        if isinstance(node.job, jobs.Shard)
    ]
    return Agenda(started=time.time(), study=snapshot, shards=shards, pending=pending)


def _narrate(folder: Folder) -> None:
    told, last = set(), time.time()
    while True:
        time.sleep(LOOK_SECONDS)
        news = [cause for cause in folder.causes(running=True) if cause not in told]
        if time.time() - last > PRINT_SECONDS:
            last = time.time()
            news += [line for line in [progress_line(folder)] if line not in told]
        for line in news:
            told.add(line)
            print(f"riskgen: {line}", file=sys.stderr, flush=True)

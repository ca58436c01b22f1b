"""Runs one job, with its output in the log and its failure on record."""

import fcntl
import gc
import json
import logging
import os
import resource
import sys
import threading
import time
import traceback
from collections.abc import Callable
from contextlib import nullcontext, suppress
from pathlib import Path

from riskgen.errors import UserError, suggest
from riskgen.planning.plan import Plan, make_plan
from riskgen.runtime.files import remove, write_text
from riskgen.runtime.gpus import one_gpu, visible_gpus
from riskgen.runtime.terminal import harmless, say
from riskgen.runtime.user_code import place_in_user_code
from riskgen.steps import jobs
from riskgen.steps.context import run_job
from riskgen.study.config import Compute
from riskgen.study.load import load_study, read_study_file
from riskgen.workflow.client import Request
from riskgen.workflow.staleness import receipt_for
from riskgen.workflow.status import IF_KILLED, WAITING, Folder
from riskgen.workflow.users_files import save_users_files

# The variable that names the lock of the run that started this job on this machine.
RUN_LOCK = "RISKGEN_RUN_LOCK"


def plan_of(study: Path) -> Plan:
    config = json.loads(study.read_bytes()) if study.suffix == ".json" else read_study_file(study)
    return make_plan(load_study(config))


def hide_unused_cards(settings: Compute) -> None:
    """Keep a job that was given no card from touching one, as merely importing diffusers does."""
    are_given_out = settings.reserve_gpus is not False and visible_gpus()
    if settings.device == "cpu" or are_given_out:
        os.environ["CUDA_VISIBLE_DEVICES"] = ""


def end_after(wait: Callable[[], object]) -> None:
    """End this process at once when `wait` returns, which it is left to do in another thread."""

    def watch() -> None:
        with suppress(OSError):
            wait()
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


def run_alone(request: Request) -> int:
    """Plan the study, run the job in this process, and return its exit status."""
    try:
        return run_request(plan_of(Path(request.study)), request)
    except (UserError, OSError, json.JSONDecodeError) as error:
        say(error)
        return 1


def run_request(plan: Plan, request: Request) -> int:
    graph, output = plan.graph, Path(request.output)
    if output not in graph.nodes:
        raise UserError(
            f"This study has no {output}. {suggest(str(output), map(str, graph.nodes))}"
        )
    rule, name, job = graph.nodes[output]
    if request.function != f"riskgen.steps.{job.function}":
        raise UserError(f"{output} is made by the rule {rule}. Run that rule's script.")
    folder, place = Folder(graph.root), (rule, name or rule)
    log, failure = folder.log(*place), folder.failures / f"{'-'.join(place)}.txt"
    if_killed, waiting = failure.with_suffix(IF_KILLED), failure.with_suffix(WAITING)
    terminal, by_hand = os.dup(sys.stderr.fileno()), not os.environ.get(RUN_LOCK)
    _prepare_process(plan, request, job)

    def tell(text: str) -> None:
        os.write(terminal, f"riskgen: {harmless(text)}\n".encode())

    def on_wait(note: str | None) -> None:
        write_text(waiting, note) if note else remove(waiting)
        if note and by_hand:
            tell(note)

    try:
        remove(failure)
        if absent := [each for each in graph.inputs(output) if not each.exists()]:
            raise UserError(f"{output} is made from {absent[0]}, which does not exist yet.")
        for note in save_users_files(graph, [output]):
            tell(note)
        remove(folder.receipt(*place))
        # Before the work, so that a file that is edited during it is noticed afterwards.
        receipt = receipt_for(graph, output)
        write_text(if_killed, f"{rule} was killed: cancelled, or out of memory or time. See {log}")
        _log_to(log)
        with one_gpu() if request.gpu else nullcontext():
            run_job(job, output, _compute(plan, request), on_wait=on_wait)
        write_text(folder.usage(*place), _usage(request.started))
        write_text(folder.receipt(*place), receipt)
    except (Exception, SystemExit) as error:
        reason = f"{type(error).__name__}: {error}".partition("\n")[0]
        where = place_in_user_code(error) if isinstance(error, Exception) else ""
        unforeseen = f"{rule} failed{where}: {reason}\nSee {log}"
        cause = str(error) if isinstance(error, UserError) else unforeseen
        try:
            if if_killed.exists():  # the log has been opened
                traceback.print_exc()
            write_text(failure, cause)
        except OSError:  # the disk is full
            by_hand = True
        if by_hand:
            tell(cause)
        return 1
    finally:
        with suppress(OSError):
            remove(if_killed)
        gc.freeze()
    return 0


def _prepare_process(plan: Plan, request: Request, job: jobs.Job) -> None:
    if lock := os.environ.get(RUN_LOCK):
        # The lock comes free when the run ends, however it ends.
        end_after(lambda: fcntl.flock(os.open(lock, os.O_RDONLY), fcntl.LOCK_SH))
    if not request.gpu:
        hide_unused_cards(plan.study)
    if not isinstance(job, jobs.Download):
        os.environ["HF_HUB_OFFLINE"] = "1"
    os.environ.pop("PYTHONSAFEPATH", None)  # scripts that users' code starts may need their folder
    os.environ["OMP_NUM_THREADS"] = str(request.threads)
    # Importing torch and diffusers makes many objects that the collector would keep visiting.
    gc.set_threshold(200_000, 50, 100)


def _compute(plan: Plan, request: Request) -> Compute:
    settings = plan.study.model_dump(include=set(Compute.model_fields))
    if request.gpu and settings["device"] == "auto":
        settings["device"] = "cuda"  # so that it fails, rather than crawls, if it finds none
    return Compute(**settings | {"threads": request.threads})


def _log_to(file: Path) -> None:
    file.parent.mkdir(parents=True, exist_ok=True)
    with file.open("w") as stream:
        for standard in (sys.stdout, sys.stderr):
            os.dup2(stream.fileno(), standard.fileno())
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(message)s", force=True)


def _usage(started: float) -> str:
    """Return seconds and peak megabytes, under the names that Snakemake's own benchmarks use."""
    used = resource.getrusage(resource.RUSAGE_SELF)
    # Linux counts in kilobytes and macOS in bytes.
    peak = used.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
    figures = (time.time() - started, peak, used.ru_utime + used.ru_stime)
    return "s\tmax_rss\tcpu_time\n" + "\t".join(f"{each:.3f}" for each in figures) + "\n"

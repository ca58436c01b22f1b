"""Runs one job, with its output in the log and its failure on record."""

import gc
import logging
import os
import resource
import sys
import time
import traceback
from contextlib import nullcontext, suppress
from pathlib import Path

from pydantic import BaseModel, Field
from threadpoolctl import threadpool_limits

from riskgen.errors import UserError
from riskgen.runtime.files import remove, write_text
from riskgen.runtime.gpus import one_gpu
from riskgen.runtime.seeds import fingerprint
from riskgen.runtime.user_code import place_in_user_code
from riskgen.stages.context import run_job
from riskgen.study import jobs
from riskgen.study.config import Compute
from riskgen.workflow.status import IF_KILLED, Folder


class Order(BaseModel):
    """One job, with what Snakemake has settled about it."""

    job: str  # as `order_of` writes it
    rule: str
    output: Path
    log: Path
    gpu: bool
    compute: Compute
    started: float = Field(default_factory=time.time)

    @property
    def downloads(self) -> bool:
        return self.job.startswith("Download ")


def run_copied(order: Order) -> None:
    """In a process whose libraries were imported with one thread."""
    threads = order.compute.threads or 1
    os.environ["OMP_NUM_THREADS"] = str(threads)
    if threads > 1:
        threadpool_limits(threads)
        if torch := sys.modules.get("torch"):
            torch.set_num_threads(threads)
    run_rule(order)


def run_rule(order: Order) -> None:
    kind, _, _, content = order.job.split(" ", 3)
    job, log_file = getattr(jobs, kind).model_validate_json(content), order.log
    folder, place = Folder(log_file.parents[2]), (log_file.parent.name, log_file.stem)
    receipt, failure = folder.receipt(*place), folder.failures / f"{order.rule}-{log_file.stem}.txt"
    if_killed, terminal = failure.with_suffix(IF_KILLED), os.dup(sys.stderr.fileno())
    if not order.downloads:
        os.environ["HF_HUB_OFFLINE"] = "1"
    # Importing torch and diffusers makes many objects that the collector would keep visiting.
    gc.set_threshold(200_000, 50, 100)
    try:
        remove(failure)
        remove(receipt)
        killed = f"{order.rule} was killed: cancelled, or out of memory or time. See {log_file}"
        write_text(if_killed, killed)
        _log_to(log_file)
        with one_gpu() if order.gpu else nullcontext():
            run_job(job, order.output, order.compute)
        write_text(folder.usage(*place), _usage(order))
        write_text(receipt, fingerprint(order.job))
    except Exception as error:
        reason = f"{type(error).__name__}: {error}".partition("\n")[0]
        unforeseen = f"{order.rule} failed{place_in_user_code(error)}: {reason}\nSee {log_file}"
        cause = str(error) if isinstance(error, UserError) else unforeseen
        try:
            traceback.print_exc()
            write_text(failure, cause)
        except OSError:  # the disk is full
            os.write(terminal, f"riskgen: {cause}\n".encode())
        sys.exit(1)
    finally:
        with suppress(OSError):
            remove(if_killed)
        gc.freeze()


def _log_to(file: Path) -> None:
    with file.open("w") as stream:
        for standard in (sys.stdout, sys.stderr):
            os.dup2(stream.fileno(), standard.fileno())
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(message)s", force=True)


def _usage(order: Order) -> str:
    """Seconds and peak megabytes, under the names that Snakemake's own benchmarks use."""
    used = resource.getrusage(resource.RUSAGE_SELF)
    # Linux counts in kilobytes and macOS in bytes.
    peak = used.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
    figures = (time.time() - order.started, peak, used.ru_utime + used.ru_stime)
    return "s\tmax_rss\tcpu_time\n" + "\t".join(f"{each:.3f}" for each in figures) + "\n"

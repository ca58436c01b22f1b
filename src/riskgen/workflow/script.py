"""Runs the job of a `script:` rule, with its output in the log and its failure on record."""

import gc
import logging
import os
import sys
import traceback
from contextlib import nullcontext, suppress
from pathlib import Path
from typing import Any

from riskgen.errors import UserError
from riskgen.runtime.files import remove, write_text
from riskgen.runtime.gpus import is_gpu_job, one_gpu
from riskgen.runtime.seeds import fingerprint
from riskgen.runtime.user_code import place_in_user_code
from riskgen.stages.context import run_job
from riskgen.study import jobs
from riskgen.study.config import Compute
from riskgen.workflow.status import IF_KILLED, Folder


def run_rule(snakemake: Any) -> None:
    kind, _, _, content = snakemake.params.job.split(" ", 3)
    job, log_file = getattr(jobs, kind).model_validate_json(content), Path(snakemake.log[0])
    folder = Folder(log_file.parents[2])
    receipt = folder.receipt(log_file.parent.name, log_file.stem)
    failure = folder.failures / f"{snakemake.rule}-{log_file.stem}.txt"
    if_killed, terminal = failure.with_suffix(IF_KILLED), os.dup(sys.stderr.fileno())
    if not isinstance(job, jobs.Download):
        os.environ["HF_HUB_OFFLINE"] = "1"
    # Importing torch and diffusers makes many objects that the collector would keep visiting.
    gc.set_threshold(200_000, 50, 100)
    try:
        remove(failure)
        remove(receipt)
        killed = f"{snakemake.rule} was killed: cancelled, or out of memory or time. See {log_file}"
        write_text(if_killed, killed)
        _log_to(log_file)
        with one_gpu() if is_gpu_job(snakemake.resources) else nullcontext():
            run_job(job, Path(snakemake.output[0]), _compute(snakemake))
        write_text(receipt, fingerprint(snakemake.params.job))
    except Exception as error:
        reason = f"{type(error).__name__}: {error}".partition("\n")[0]
        unforeseen = f"{snakemake.rule} failed{place_in_user_code(error)}: {reason}\nSee {log_file}"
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


def _compute(snakemake: Any) -> Compute:
    given = {key: snakemake.config[key] for key in Compute.model_fields if key in snakemake.config}
    if is_gpu_job(snakemake.resources) and given.get("device", "auto") == "auto":
        given["device"] = "cuda"  # so that it fails, rather than crawls, if it finds none
    return Compute(**given | {"threads": snakemake.threads})

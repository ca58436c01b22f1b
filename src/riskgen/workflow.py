"""What the Snakefile and its script call. Importing this does not import torch."""

import gc
import logging
import os
import re
import sys
import traceback
from collections.abc import Iterable, Mapping
from contextlib import nullcontext
from pathlib import Path
from typing import Any

from riskgen.errors import UserError
from riskgen.planning.plan import Plan, make_plan
from riskgen.runtime.files import remove, write_text
from riskgen.runtime.gpus import one_gpu
from riskgen.stages.context import run_job
from riskgen.study import jobs
from riskgen.study.config import Compute
from riskgen.study.load import load_study, read_study_file

log = logging.getLogger(__name__)


def plan_or_exit(
    config: Mapping[str, Any], files: Iterable[str], arguments: Iterable[str], first: bool
) -> Plan:
    """`first` is false where Snakemake reads the Snakefile again to run one job on a cluster."""
    try:
        for file in files if first else []:
            read_study_file(Path(file))
        plan = make_plan(load_study(config))
        if first:
            # Snakemake has not read its targets yet. One table may need only some of the data.
            asked = [Path(re.sub(r"\.(md|tex)$", ".csv", each)) for each in arguments]
            plan.graph.check([each for each in asked if each in plan.graph.nodes] or plan.targets)
        return plan
    except UserError as error:
        print(f"riskgen: {error}", file=sys.stderr)
        # Snakemake would wrap an exception, even SystemExit, in a traceback.
        os._exit(1)


def job_params(plan: Plan, output: Path) -> str:
    job = plan.graph.nodes[output].job
    return f"{type(job).__name__} {job.version} {plan.graph.stamp(output)} {job.model_dump_json()}"


def failures_folder(plan: Plan) -> Path:
    return plan.graph.root / "logs" / "failures"


def show_failures(plan: Plan) -> None:
    causes = {file.read_text(encoding="utf-8") for file in failures_folder(plan).glob("[!.]*")}
    for cause in sorted(causes):
        print(f"\nriskgen: {cause}", file=sys.stderr)


def run_rule(snakemake: Any) -> None:
    """Run the job of a `script:` rule, with its output in the log and its failure on record."""
    kind, _, _, content = snakemake.params.job.split(" ", 3)
    job, log_file = getattr(jobs, kind).model_validate_json(content), Path(snakemake.log[0])
    failure = log_file.parents[1] / "failures" / f"{snakemake.rule}-{log_file.stem}.txt"
    with log_file.open("w") as stream:
        for standard in (sys.stdout, sys.stderr):
            os.dup2(stream.fileno(), standard.fileno())
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(message)s", force=True)

    given = {key: snakemake.config[key] for key in Compute.model_fields if key in snakemake.config}
    compute = Compute(**given | {"threads": snakemake.threads})
    if snakemake.resources.gpu:
        compute = compute.model_copy(update={"device": "cuda"})
    if not isinstance(job, jobs.Download):
        os.environ["HF_HUB_OFFLINE"] = "1"
    # Importing torch and diffusers makes many objects that the collector would keep visiting.
    gc.set_threshold(200_000, 50, 100)
    try:
        remove(failure)
        with one_gpu() if snakemake.resources.gpu else nullcontext():
            run_job(job, Path(snakemake.output[0]), compute)
    except Exception as error:
        traceback.print_exc()
        unforeseen = f"{snakemake.rule} failed: {type(error).__name__}: {error}\nSee {log_file}"
        write_text(failure, str(error) if isinstance(error, UserError) else unforeseen)
        sys.exit(1)
    finally:
        gc.freeze()

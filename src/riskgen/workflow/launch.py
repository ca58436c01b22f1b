"""The body of every rule: starts the job in a process apart from Snakemake's."""

import sys
import tempfile
from pathlib import Path
from typing import Any

from riskgen.runtime.gpus import is_gpu_job
from riskgen.study.config import Compute
from riskgen.workflow import entry
from riskgen.workflow.script import Order
from riskgen.workflow.warm import WarmStarts


def launch(given: dict[str, Any], config: dict[str, Any], warm: WarmStarts) -> None:
    """`given` holds the variables that Snakemake gives a `run:` block."""
    from snakemake.shell import shell

    order = _order(given, config)
    if warm.takes(order):
        warm.run(order)
        return
    python = "python" if given["conda_env"] or given["container_img"] else sys.executable
    # In a file, since a job can be too long for a command line.
    with tempfile.NamedTemporaryFile("w", encoding="utf-8", prefix="riskgen-") as file:
        file.write(order.model_dump_json())
        file.flush()
        words = [python, "-P", entry.__file__, file.name]
        shell("{words:q}", words=words, **given)


def _order(given: dict[str, Any], config: dict[str, Any]) -> Order:
    compute = {key: config[key] for key in Compute.model_fields if key in config}
    if (gpu := is_gpu_job(given["resources"])) and compute.get("device", "auto") == "auto":
        compute["device"] = "cuda"  # so that it fails, rather than crawls, if it finds none
    return Order(
        job=given["params"].job,
        rule=given["rule"],
        output=Path(given["output"][0]),
        log=Path(given["log"][0]),
        gpu=gpu,
        compute=Compute(**compute | {"threads": given["threads"]}),
    )

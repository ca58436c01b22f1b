"""Finds images that were lost or changed after they were made. Snakemake does not track them."""

import os
from pathlib import Path

import pyarrow.parquet as pq

from riskgen.planning.graph import Graph
from riskgen.runtime.files import file_hash


def outdate_damaged(graph: Graph) -> None:
    """Makes the output of such an image's job look old, so that the job runs and restores it."""
    for output in graph.of_rule("generate", "attack", "pick_sources"):
        if output.exists() and not _is_true(output):
            os.utime(output, (1, 1))


def _is_true(manifest: Path) -> bool:
    try:
        written = manifest.stat().st_mtime_ns
        rows = pq.ParquetFile(manifest).read(["file", "bytes", "sha256"]).to_pylist()
        for row in rows:
            facts = (file := Path(row["file"])).stat()
            untouched = facts.st_size == row["bytes"] and facts.st_mtime_ns <= written
            if not untouched and file_hash(file) != row["sha256"]:
                return False
    except (FileNotFoundError, ValueError):
        return False
    return True

"""Finds images that were lost or changed after they were made. Snakemake does not track them."""

from pathlib import Path

import pyarrow.parquet as pq

from riskgen.planning.graph import Graph
from riskgen.runtime.files import file_hash, remove
from riskgen.study.jobs import MANIFEST


def forget_damaged(graph: Graph) -> None:
    """Removes the list that vouches for such an image, so that its job runs and restores it."""
    for output in graph.of_rule("generate", "attack", "pick_sources"):
        manifest = output / MANIFEST if output.is_dir() else output
        if output.exists() and not _is_true(manifest):
            remove(output)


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

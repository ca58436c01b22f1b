"""Tells whether an output is still what its job would make, judged from the results folder alone.

Snakemake keeps its own record in .snakemake/, which does not travel with results.
"""

import hashlib
from functools import cache
from pathlib import Path

import pyarrow.parquet as pq

from riskgen.models.cards import ClassifierCard
from riskgen.runtime.files import file_hash, signature
from riskgen.runtime.seeds import fingerprint
from riskgen.steps import jobs
from riskgen.steps.graph import Graph
from riskgen.steps.rules import RULES
from riskgen.workflow.status import Folder

PACKAGE = Path(__file__).parents[1]


def receipt_for(graph: Graph, output: Path) -> str:
    """Return a hash of all that can change a job's result, riskgen's own code included.

    An upgrade thus runs every job again. Those that make images or weights find the stored ones.
    """
    rule, _, job = graph.nodes[output]
    python, templates = code_hashes()
    code = python, templates if RULES[rule].published else None
    return fingerprint(type(job).__name__, code, graph.stamp(output), job.model_dump_json())


@cache
def code_hashes() -> tuple[str, str]:
    """Return a hash of the package's Python files, and one of the report's templates."""
    return _hash_of("**/*.py"), _hash_of("**/templates/**/*.*")


def _hash_of(pattern: str) -> str:
    # A wheel holds the workflow in checkout/, and editors leave hidden files behind.
    names = (file.relative_to(PACKAGE) for file in PACKAGE.glob(pattern))
    kept = (name for name in names if name.parts[0] != "checkout" and not name.name.startswith("."))
    contents = sorted((PACKAGE / name).read_bytes() for name in kept)
    return hashlib.sha256(b"\0".join(contents)).hexdigest()


def is_stale(graph: Graph, output: Path) -> bool:
    """Tell whether the output exists, but was made to another order or has been damaged since."""
    rule, name, job = graph.nodes[output]
    if job.shared or not output.exists():
        return False
    receipt = Folder(graph.root).receipt(rule, name or rule)
    if output in graph.problems or not receipt.exists():
        return True
    if receipt.read_text("utf-8") != receipt_for(graph, output):
        return True
    if isinstance(job, jobs.Prepare):
        return any(signature(k) != then for k, then in ClassifierCard.read(output).watched.items())
    if isinstance(job, jobs.Screen):
        origins = pq.read_table(output / "starts.parquet", columns=["source_file", "input"])
        files = {
            row["source_file"]: row["input"] for row in origins.to_pylist() if row["source_file"]
        }
        return not all(Path(k).exists() and file_hash(Path(k)) == then for k, then in files.items())
    return isinstance(job, jobs.Shard | jobs.PickSources) and not _is_true(output)


def out_of_date(graph: Graph, pending: set[Path]) -> set[Path]:
    """Return the outputs that are stale or to be made again, and all that follow from those."""
    found = set(pending)
    for output in graph.needed(graph.nodes):
        if output not in found and (
            found.intersection(graph.inputs(output)) or is_stale(graph, output)
        ):
            found.add(output)
    return found


def _is_true(manifest: Path) -> bool:
    """Tell whether a manifest's images are as it lists them.

    Snakemake does not track the images themselves.
    """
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

"""Announces the sizes of a study's downloads, and refills a cache that was cleared."""

import json
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from rich.filesize import decimal

from riskgen.errors import UserError
from riskgen.runtime.files import write_text
from riskgen.runtime.secrets import without_secrets
from riskgen.runtime.terminal import say
from riskgen.steps import jobs
from riskgen.steps.context import run_job
from riskgen.steps.data.download import bytes_to_fetch, is_present, refill
from riskgen.steps.graph import Graph
from riskgen.steps.rules import PUBLISHING
from riskgen.study.backbones import other_backbones
from riskgen.study.config import Compute
from riskgen.study.tiny_autoencoders import WITHOUT_ONE
from riskgen.study.urls import hide_tokens
from riskgen.workflow.status import Folder


def absent_downloads(graph: Graph, targets: Iterable[Path]) -> list[Path]:
    downloads = graph.of_rule("download")
    return [each for each in graph.needed(targets) if each in downloads and not is_present(each)]


def download_sizes(graph: Graph, targets: Iterable[Path]) -> str:
    """Return a sentence on what the targets still need, if anything. Raise if it cannot be had."""
    sizes, faults = [], []
    for output in absent_downloads(graph, targets):
        job = _job(graph, output)
        try:
            with _advised(graph, output):
                if (size := bytes_to_fetch(job, output)) != 0:
                    sizes.append((without_secrets(job.name), size))
        except UserError as error:
            faults.append(str(error))
    if faults:
        raise UserError("\n".join(dict.fromkeys(faults)))
    parts = [f"{name} ({decimal(size) if size else 'size not known'})" for name, size in sizes]
    total = sum(size or 0 for _, size in sizes)
    in_all = f"; {decimal(total)} in all" if total and len(sizes) > 1 else ""
    return f"To download: {', '.join(parts)}{in_all}." if parts else ""


def provide(graph: Graph, output: Path) -> Path:
    """Download an output, or refill the cache behind it."""
    with _advised(graph, output):
        if not output.exists():
            run_job(_job(graph, output), output, Compute())
        elif not is_present(output):
            refill(_job(graph, output), output)
    return output


def prepare_downloads(graph: Graph, pending: set[Path], keep_going: bool) -> None:
    """Announce the downloads and mend the cache, at a run's start, where there is a network."""
    # A new table or report opens no model, and is no reason to refill the cache.
    working = (pending & graph.nodes.keys()) - graph.of_rule("metrics", *PUBLISHING).keys()
    try:
        if sizes := download_sizes(graph, sorted(working)):
            say(sizes)
        for output in absent_downloads(graph, working):
            # Snakemake schedules the others. To it, a folder of broken links is done.
            if output not in pending:
                provide(graph, output)
    except UserError as error:
        if not keep_going:
            raise
        say(error)


def hide_former_tokens(folder: Folder) -> None:
    """Remove the tokens from old snapshots.

    Earlier releases wrote whole addresses into their snapshots of the study.
    """
    for file in folder.snapshots.glob("[!.]*.json"):
        with suppress(ValueError):
            if (hidden := hide_tokens(config := json.loads(file.read_bytes()))) != config:
                write_text(file, json.dumps(hidden))


def _job(graph: Graph, output: Path) -> jobs.Download:
    job = graph.nodes[output].job
    assert isinstance(job, jobs.Download)
    return job


@contextmanager
def _advised(graph: Graph, output: Path) -> Iterator[None]:
    """Add what to use instead to the failure of a backbone's download."""
    try:
        yield
    except UserError as error:
        for _, _, job in graph.of_rule("open_backbone").values():
            if isinstance(job, jobs.OpenBackbone) and job.source == output:
                advice = other_backbones(job.needs, _job(graph, output).name)
                raise UserError(f"{error}\n{advice}") from None
            if isinstance(job, jobs.OpenBackbone) and output in job.additions.get(
                "tiny_autoencoder", ()
            ):
                raise UserError(f"{error}\n{WITHOUT_ONE}") from None
        raise

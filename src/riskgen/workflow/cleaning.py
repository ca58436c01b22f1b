"""`riskgen clean` removes the files that riskgen made and that no current result uses."""

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

import pandas as pd

from riskgen.data.verdicts import read_verdicts, verdict_files
from riskgen.errors import UserError
from riskgen.planning.plan import make_plan
from riskgen.runtime.files import file_hash
from riskgen.runtime.made import MADE, files_at, record_of, recorded_files
from riskgen.runtime.older_formats import FORMER_FOLDERS
from riskgen.runtime.store import journalled_images
from riskgen.runtime.terminal import harmless
from riskgen.steps import jobs
from riskgen.steps.context import TRAINED, use_of_trained
from riskgen.steps.graph import EMBEDDINGS, Graph
from riskgen.steps.rules import PUBLISHING, RULES
from riskgen.workflow.last_run import last_study
from riskgen.workflow.outdated import OUTDATED
from riskgen.workflow.staleness import out_of_date
from riskgen.workflow.status import Folder
from riskgen.workflow.typed_verdicts import keep_typed_verdicts
from riskgen.workflow.users_files import own_files

TRAINED_NAME = re.compile(r"[0-9a-f]{16}(\.safetensors)?")
EMBEDDINGS_PAGE = re.compile(r"[0-9a-f]{16}/[0-9a-f]{32}\.safetensors")


def clean(folder: Folder, confirmed: bool) -> None:
    if not folder.agenda.exists():
        raise UserError(f"{folder.root} has not been run from this folder.")
    try:
        lock = folder.lock()
    except BlockingIOError:
        raise UserError(f"{folder.root} is in use by a run.") from None
    with lock:
        if not (unused := {place: files for place, files in _unused(folder) if files}):
            print(f"{folder.root}: nothing to remove.")
            return
        print(f"No current result of {folder.root} uses:", *_described(unused), sep="\n")
        if not (confirmed or _agrees()):
            print("Nothing was removed. Add --yes to remove them without being asked.")
            return
        for place, files in unused.items():
            _remove(place, files, folder.root)
        print("Removed.")


def _unused(folder: Folder) -> Iterator[tuple[Path, set[Path]]]:
    """Yield each place that has such files, and the files. None is reached through a link."""
    graph, reviewed = _finished_run(folder)
    root = graph.root
    # A study may take one of its own earlier results as an input.
    inputs = {path.resolve() for output in graph.nodes for path in graph.outside_inputs(output)}
    places = [*_unused_outputs(graph), *_unused_images(graph, reviewed), *_set_aside(root)]
    if any(isinstance(job, jobs.Prepare) and job.embeddings for *_, job in graph.nodes.values()):
        cache = root.parent / EMBEDDINGS
        pages = {k for k in files_at(cache) if EMBEDDINGS_PAGE.fullmatch(os.path.relpath(k, cache))}
        places.append((cache, pages))
    for place, files in places:
        top = root if place.is_relative_to(root) else root.parent
        if place.resolve() == top.resolve() / place.relative_to(top):
            yield (
                place,
                {k for k in files if inputs.isdisjoint([k.resolve(), *k.resolve().parents])},
            )


def _unused_outputs(graph: Graph) -> Iterator[tuple[Path, set[Path]]]:
    uses = {output: use_of_trained(output) for output in graph.nodes}
    used = {
        k.with_name(TRAINED) / use.read_text("utf-8") for k, use in uses.items() if use.exists()
    }
    patterns = [
        (graph.output(rule, "*"), rule) for rule in RULES.keys() - {"download", *PUBLISHING}
    ]
    patterns += [(graph.root / name / "*", rule) for name, rule in FORMER_FOLDERS.items()]
    for pattern, rule in patterns:
        for output in set(pattern.parent.glob(f"[!.]{pattern.name}")) - graph.nodes.keys():
            name = output.name if output.is_dir() else output.stem
            yield output, own_files(output, graph.root, rule, name)
        for weights in set(pattern.with_name(TRAINED).glob("*")) - used:
            if TRAINED_NAME.fullmatch(weights.name):
                yield weights, set(files_at(weights))


def _unused_images(graph: Graph, reviewed: set[str]) -> Iterator[tuple[Path, set[Path]]]:
    used = _images_in_use(graph)

    def unused(files: Iterable[Path]) -> dict[Path, str]:
        hashes = {k: file_hash(k) for k in files if k not in used and not k.is_symlink()}
        return {file: digest for file, digest in hashes.items() if digest not in reviewed}

    for store in graph.root.glob("images/*/"):
        made, found = journalled_images(store), unused(store.glob("*.png"))
        yield store, {file for file, digest in found.items() if (file.name, digest) in made}
    # A source image is named by its own hash.
    sources = unused(k for k in files_at(graph.root / "sources") if k.suffix == ".png")
    yield graph.root / "sources", {k for k, digest in sources.items() if k.stem == digest[:16]}


def _set_aside(root: Path) -> Iterator[tuple[Path, set[Path]]]:
    for record in files_at(root / OUTDATED):
        if record.parent.name == MADE:
            yield (aside := record.parents[1] / record.name), recorded_files(aside) or set()


def _remove(place: Path, files: set[Path], root: Path) -> None:
    """Remove the files, their record, and the folders that this leaves empty."""
    for file in files:
        file.unlink()
    if not any(files_at(place)):
        record_of(place).unlink(missing_ok=True)
    above = {folder for file in (*files, record_of(place)) for folder in file.parents}
    for folder in sorted(above - {root, *root.parents}, reverse=True):
        with suppress(OSError):
            folder.rmdir()


def _finished_run(folder: Folder) -> tuple[Graph, set[str]]:
    """Return the latest run's plan, and the hashes of the images that have a verdict."""
    unfinished = UserError(f"{folder.root} is not up to date. Run its study to the end first.")
    if not (study := last_study(folder)):
        raise unfinished
    if study.only is not None or study.skip:
        raise UserError(
            f"{folder.root} was last run in part, with `only` or `skip`. Run it whole first."
        )
    keep_typed_verdicts(study)
    graph = make_plan(study).graph
    if graph.root.resolve() != folder.root.resolve():
        raise UserError(f"{folder.root} was run as {graph.root}. Clean it from where it was run.")
    if out_of_date(graph, {output for output in graph.nodes if not output.exists()}):
        raise unfinished
    return graph, set(read_verdicts(verdict_files(study.verdicts, graph.root)))


def _images_in_use(graph: Graph) -> set[Path]:
    used: set[Path] = set()
    for output, (_, _, job) in graph.nodes.items():
        if isinstance(job, jobs.Shard | jobs.PickSources | jobs.Screen):
            table = pd.read_parquet(output / "starts.parquet" if output.is_dir() else output)
            used.update(map(Path, table.filter(["file", "source_file"]).to_numpy().ravel()))
    return used


def _described(unused: dict[Path, set[Path]]) -> Iterator[str]:
    for place, files in sorted(unused.items()):
        size = sum(file.lstat().st_size for file in files)
        yield f"{size / 1e6:10.1f} MB in {len(files):>6,} files of {harmless(str(place))}"


def _agrees() -> bool:
    try:
        return input("Remove them? [y/N] ").strip().lower() in ("y", "yes")
    except EOFError:
        return False

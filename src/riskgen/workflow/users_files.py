"""Tells riskgen's files from the user's, and saves the user's from a folder that a job replaces."""

import csv
import filecmp
import itertools
import json
import os
import shutil
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from riskgen.runtime.files import atomic, file_hash
from riskgen.runtime.made import files_at, recorded_files
from riskgen.runtime.older_formats import FORMER_NAMES
from riskgen.runtime.recommended import keep_recommended
from riskgen.steps.context import TRAINED
from riskgen.steps.graph import Graph
from riskgen.workflow.status import Folder

KEPT, SNAKEMAKES_MARK = "kept", ".snakemake_timestamp"
# A job's receipt or log is written about when its last file is.
SLACK_SECONDS = 60


def own_files(output: Path, root: Path, rule: str, name: str) -> set[Path]:
    """Return the files at a job's output that riskgen made. In doubt, a file is the user's."""
    if (own := recorded_files(output)) is None:
        folder, place = Folder(root), (rule, name or rule)
        traces = [folder.receipt(*place), folder.log(*place), folder.usage(*place)]
        if not (ended := [each.stat().st_mtime for each in traces if each.exists()]):
            return set()
        own = {
            file
            for file in _recognised(output, root)
            if not file.is_symlink() and file.stat().st_mtime <= max(ended) + SLACK_SECONDS
        }
    return own | set(files_at(output / SNAKEMAKES_MARK))


def _recognised(output: Path, root: Path) -> list[Path]:
    """Return the files that look like those of a job from before outputs were recorded."""
    if output.is_relative_to(root / "work") or output.is_file():
        return list(files_at(output))
    names = set(FORMER_NAMES)
    with suppress(OSError, ValueError), (output / "accuracy.csv").open(encoding="utf-8") as table:
        names |= {row.get("weights") or "" for row in csv.DictReader(table)}
    exported = b""
    with suppress(OSError):
        exported = (output / "metadata.csv").read_bytes()
    trained = [each for each in output.with_name(TRAINED).glob("[!.]*") if each.is_dir()]
    return [
        file
        for file in files_at(output)
        if (within := file.relative_to(output)).parts[0] in names
        or any((each / within).exists() for each in trained)
        or (within.as_posix().encode() in exported and _is_listed(file, exported))
    ]


def _is_listed(file: Path, table: bytes) -> bool:
    return file.is_file() and file_hash(file).encode() in table


def save_users_files(graph: Graph, outputs: Iterable[Path]) -> list[str]:
    """Copy what the user put into these output folders to kept/, and return a note on each."""
    notes = []
    for output in outputs:
        rule, name, job = graph.nodes[output]
        if not job.shared and output.is_dir():
            notes += save_others(output, own_files(output, graph.root, rule, name), graph.root)
    return notes


def save_others(path: Path, own: set[Path], root: Path) -> list[str]:
    """Copy all but `own` to the same place below kept/. Return a note if any was not there yet."""
    others = [file for file in files_at(path) if file not in own]
    if not sum(_copy_once(file, root / KEPT / file.relative_to(root)) for file in others):
        return []
    copy = root / KEPT / path.relative_to(root)
    return [f"A run replaces {path}, so what you added or changed there is now also in {copy}."]


def _copy_once(file: Path, wanted: Path) -> bool:
    numbered = (wanted.with_stem(f"{wanted.stem} ({number})") for number in itertools.count(2))
    for place in itertools.chain([wanted], numbered):
        if not os.path.lexists(place):
            break
        if file.is_symlink() or place.is_symlink():
            if place.resolve() == file.resolve():
                return False
        elif filecmp.cmp(file, place, shallow=False):
            return False
    with atomic(place) as draft:
        draft.symlink_to(file.resolve()) if file.is_symlink() else shutil.copy2(file, draft)
    return True


def save_former_recommendations(root: Path) -> list[str]:
    """Keep the weights that an earlier release recommended, and return a note on each.

    They lie in retrained/, where a run puts others.
    """
    try:
        classifiers = json.loads((root / "summary.json").read_bytes())["classifiers"].values()
    except (OSError, ValueError, KeyError):
        return []
    named = [root / each["recommended"] for each in classifiers if each.get("recommended")]
    return [
        f"A run may replace {weights}. Those weights stay in {keep_recommended(weights, root)}."
        for weights in named
        if weights.is_relative_to(root / "retrained") and weights.exists()
    ]

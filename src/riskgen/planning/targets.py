"""The files that a command line asks for."""

import re
from collections.abc import Iterable
from pathlib import Path

from riskgen.errors import UserError, suggest
from riskgen.steps.graph import Graph
from riskgen.study.config import RESULTS

EXHIBITS = ("tables", "figures")


def asked_for(graph: Graph, words: Iterable[str]) -> list[Path]:
    """Return the outputs among `words`.

    A near miss of a table or figure is an error that names it.
    """
    shown = {
        RESULTS / path.relative_to(graph.root.parent): path
        for path in graph.nodes
        if path.is_relative_to(graph.root)
    }
    exhibits = {path.stem: path for path in shown if path.parent.name in EXHIBITS}
    folders = (graph.root.name, graph.root.name.removesuffix("-miniature"))
    asked = []
    for word in words:
        path = Path(re.sub(r"\.(md|tex)$", ".csv", word))
        ours = path.parent.name in EXHIBITS and path.parent.parent.name in folders
        if path in shown:
            asked.append(shown[path])
        elif path.stem in exhibits and (ours or word == path.stem):
            right = exhibits[path.stem]
            right = right.with_suffix(".tex") if word.endswith(".tex") else right
            raise UserError(f"Ask for '{path.stem}' by its file, {right}")
        elif ours:
            raise UserError(f"This study has no {word}. {suggest(path.stem, exhibits)}")
    return asked

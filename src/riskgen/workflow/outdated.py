"""Moves tables, figures and exports that are no longer true out of the current ones' way."""

from pathlib import Path

from riskgen.planning.graph import Graph
from riskgen.planning.rules import PUBLISHING, RULES
from riskgen.runtime.files import remove
from riskgen.workflow.staleness import out_of_date

OUTDATED = "outdated"


def set_aside_outdated(graph: Graph, pending: set[Path]) -> None:
    """Only a file that a job has a log for is riskgen's. The user's own stay where they are."""
    doubtful = out_of_date(graph, pending)
    for rule in PUBLISHING:
        for log in (graph.root / "logs" / rule).glob("*.log"):
            output = graph.output(rule, log.stem)
            if output in graph.nodes and output not in doubtful:
                continue
            forms = [output.with_suffix(end) for end in RULES[rule].other_forms]
            for path in filter(Path.exists, [output, *forms]):
                aside = graph.root / OUTDATED / path.relative_to(graph.root)
                aside.parent.mkdir(parents=True, exist_ok=True)
                remove(aside)
                path.replace(aside)
            if output not in graph.nodes:
                log.unlink()

"""Groups a run's jobs by the phase that they belong to."""

from collections.abc import Iterable
from pathlib import Path

from riskgen.steps.graph import Graph
from riskgen.steps.rule import Phase
from riskgen.steps.rules import RULES


def by_phase(graph: Graph, outputs: Iterable[Path]) -> dict[Phase, list[Path]]:
    found: dict[Phase, list[Path]] = {phase: [] for phase in Phase}
    for output in outputs:
        found[RULES[graph.nodes[output].rule].phase].append(output)
    return {phase: own for phase, own in found.items() if own}

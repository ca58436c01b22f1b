"""Clears the way for a run: saves the user's files, and sets aside results that are not true."""

from pathlib import Path

from riskgen.runtime.files import remove
from riskgen.runtime.made import record_made, recorded_files
from riskgen.steps.graph import Graph
from riskgen.steps.rules import PUBLISHING, RULES
from riskgen.workflow.staleness import out_of_date
from riskgen.workflow.users_files import (
    own_files,
    save_former_recommendations,
    save_others,
    save_users_files,
)

OUTDATED = "outdated"


def set_aside_outdated(graph: Graph, pending: set[Path]) -> list[str]:
    """Move the outputs that people read, and return notes for the user on what was saved.

    Only a file that a job has a log for is riskgen's. The user's own stay where they are.
    """
    root, doubtful = graph.root, out_of_date(graph, pending)
    notes = save_former_recommendations(root) + save_users_files(graph, pending)
    for rule in PUBLISHING:
        for log in (root / "logs" / rule).glob("*.log"):
            output = graph.output(rule, log.stem)
            if output in graph.nodes and output not in doubtful:
                continue
            forms = [output.with_suffix(end) for end in RULES[rule].other_forms]
            for path in filter(Path.exists, [output, *forms]):
                aside = root / OUTDATED / path.relative_to(root)
                for each in (path, aside):
                    if each.is_dir() or recorded_files(each) is not None:
                        notes += save_others(each, own_files(each, root, rule, log.stem), root)
                aside.parent.mkdir(parents=True, exist_ok=True)
                remove(aside)
                path.replace(aside)
                record_made(aside)
            if output not in graph.nodes:
                log.unlink()
    return notes

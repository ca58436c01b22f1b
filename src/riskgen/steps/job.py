"""Defines what all jobs have in common.

A job holds only the settings that change its result. Every `Path` in it is something that it reads.
"""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Self

from pydantic import BaseModel

from riskgen.steps.rule import Rule
from riskgen.steps.work import Units

if TYPE_CHECKING:
    from riskgen.planning.workload import Workload
    from riskgen.steps.graph import Graph

SECONDS_A_ROW = 0.02


class Job(BaseModel):
    function: ClassVar[str]  # which does the work, as module:name within riskgen.steps
    rules: ClassVar[dict[str, Rule]]  # those that run it, by name
    # What the function imports only when it needs it. The warm server does so beforehand.
    imports: ClassVar[tuple[str, ...]] = ()
    # Only for a job that stores work under a key with this in it. Any other job is done again
    # whenever the code changes. tests/test_stored_work.py says when to raise it.
    version: ClassVar[int] = 1
    # True where an output that exists is good, whichever run made it.
    shared: ClassVar[bool] = False

    def paths(self) -> list[Path]:
        return list(dict.fromkeys(_paths_in(self.model_dump())))

    @property
    def model_imports(self) -> tuple[str, ...]:
        """Name the modules that it takes to run the network or method that this job is about."""
        return ()

    @property
    def holds_a_large_model(self) -> bool:
        return False

    def work(self, load: "Workload", output: Path) -> Units:
        """Count the work that grows with the data or the networks."""
        return []

    def images_in_hand(self, graph: "Graph") -> int:
        """Count the made images that it has in hand at once, for its memory and its time limit."""
        return 0

    def seconds_allowed(self, graph: "Graph") -> float:
        """Guess generously how long it takes on a cluster, if it reads no whole dataset."""
        return SECONDS_A_ROW * self.images_in_hand(graph)

    def cut_short(self, steps: int) -> Self:
        """Return the job as `riskgen check` tries it, with so many steps of any training."""
        return self


def _paths_in(value: Any) -> Iterator[Path]:
    if isinstance(value, Path):
        yield value
    elif isinstance(value, dict | list | tuple):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _paths_in(item)

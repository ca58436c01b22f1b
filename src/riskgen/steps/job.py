"""Defines what all jobs have in common."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, ClassVar

from pydantic import BaseModel


class Job(BaseModel):
    function: ClassVar[str]  # which does the work, as module:name within riskgen.steps
    # Only for a job that stores work under a key with this in it. Any other job is done again
    # whenever the code changes. tests/test_stored_work.py says when to raise it.
    version: ClassVar[int] = 1

    # True where an output that exists is good, whichever run made it.
    shared: ClassVar[bool] = False

    def paths(self) -> list[Path]:
        return list(dict.fromkeys(_paths_in(self.model_dump())))


def _paths_in(value: Any) -> Iterator[Path]:
    if isinstance(value, Path):
        yield value
    elif isinstance(value, dict | list | tuple):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _paths_in(item)

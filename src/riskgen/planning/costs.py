"""Turns units of work into seconds, for the estimate of `riskgen check`."""

import sys
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cache, cached_property
from pathlib import Path

from riskgen.planning.resources import Requests
from riskgen.planning.workload import Workload
from riskgen.steps.work import DENOISE, NAME, PASS, START, Kind, Work

# A guess counts for as much as this many seconds of measured work.
GUESS_WEIGHT = 2.0
GPU_SPEEDUP = 100
COMPUTING = (PASS, NAME, DENOISE)


@dataclass
class Machine:
    """A machine is what a run may use at once."""

    requests: Requests
    cores: int
    limits: Mapping[str, int] = field(default_factory=dict)  # `gpu` and `mem_mb`

    def starts_warm(self, output: Path) -> bool:
        """Tell whether the job is a copy of a process that has done its imports."""
        return sys.platform == "linux" and not self.requests.gpu(output)

    def threads(self, output: Path) -> int:
        return min(self.cores, self.requests.threads(output))

    def side_by_side(self, output: Path) -> int:
        """Return how many jobs like this one can run at once."""
        wanted = {"gpu": self.requests.gpu(output), "mem_mb": self.requests.mem_mb(output, 1)}
        fit = [self.limits[k] // each for k, each in wanted.items() if each and k in self.limits]
        return max(1, min([self.cores // self.threads(output), *fit]))

    @cached_property
    def speedup(self) -> int:
        """Guess how many single cores a job that computes is worth."""
        if self.requests.has_gpu:
            return GPU_SPEEDUP
        return max(map(self.threads, self.requests.plan.graph.nodes))


class Costs:
    """A job's cost is its units of work of each kind, times that kind's seconds a unit.

    Those are timed, or failing that, guessed.
    """

    def __init__(self, machine: Machine) -> None:
        self.machine, self.graph = machine, machine.requests.plan.graph
        self.workload = Workload(self.graph)
        self.work, self._inputs = cache(self._work), cache(self.graph.inputs)
        self._side_by_side = cache(machine.side_by_side)
        self.timed: dict[Kind, float] = {}
        self._guess = cache(self._guess_here)

    def rate(self, kind: Kind) -> float:
        if kind in self.timed:
            return self.timed[kind]
        if kind in self.workload.stand_ins:
            return self.seconds_for(self.workload.stand_ins[kind])
        return self._guess(kind)

    def seconds_for(self, work: Work) -> float:
        return sum(units * self.rate(kind) for kind, units in work.items())

    def seconds(self, output: Path) -> float:
        return self.seconds_for(self.work(output))

    def fit(self, tried: Iterable[tuple[Work, float]]) -> None:
        """Learn rates from trials that each did one kind of work, and from their seconds."""
        totals: dict[Kind, tuple[float, float]] = {}
        for work, seconds in tried:
            ((kind, units),) = work.items()
            spent, done = totals.get(kind, (0.0, 0.0))
            totals[kind] = spent + seconds, done + units
        self.timed |= {kind: _blend(*total, self.rate(kind)) for kind, total in totals.items()}

    def wall_seconds(self, left: Mapping[Path, float]) -> float:
        """Return the time for jobs of these lengths, each of which is listed after its inputs."""
        ends: dict[Path, float] = {}
        for output, seconds in left.items():
            waits = (ends.get(each, 0.0) for each in self._inputs(output))
            ends[output] = seconds + max(waits, default=0.0)
        return max([sum(self.shares(left).values()), *ends.values()])

    def shares(self, left: Mapping[Path, float]) -> dict[Path, float]:
        """Return each job's part in the time of a machine that is kept busy."""
        return {output: seconds / self._side_by_side(output) for output, seconds in left.items()}

    def _work(self, output: Path) -> Work:
        work = self.workload.of(output)
        if self.machine.starts_warm(output):
            del work[Kind(START)]
        return work

    def _guess_here(self, kind: Kind) -> float:
        return self.workload.guess(kind) / (self.machine.speedup if kind.action in COMPUTING else 1)


def _blend(seconds: float, units: float, guess: float) -> float:
    """Return a rate between the measured one and the guess. Work of moments says little."""
    evidence = max(seconds, units * guess)
    return guess * (seconds / (units * guess)) ** (evidence / (evidence + GUESS_WEIGHT))

"""Seconds from units of work: the one estimate behind `riskgen check` and a run's time left."""

import sys
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cache, cached_property
from pathlib import Path

from riskgen.planning.resources import Requests
from riskgen.planning.workload import DENOISE, NAME, PASS, START, Kind, Work, Workload

# A guess counts for as much as this many seconds of measured work.
GUESS_WEIGHT, FITTING_ROUNDS = 2.0, 30
GPU_SPEEDUP = 100
COMPUTING = (PASS, NAME, DENOISE)


@dataclass
class Machine:
    """What a run may use at once."""

    requests: Requests
    cores: int
    limits: Mapping[str, int] = field(default_factory=dict)  # `gpu` and `mem_mb`
    nodes: int | None = None  # on a cluster
    runs_jobs_itself: bool = True  # rather than on a cluster, in conda or in containers

    def starts_warm(self, output: Path) -> bool:
        """Whether the job is a copy of a process that has done its imports."""
        return self.runs_jobs_itself and sys.platform == "linux" and not self.requests.gpu(output)

    def threads(self, output: Path) -> int:
        return min(self.cores, self.requests.threads(output))

    def side_by_side(self, output: Path) -> int:
        """How many jobs like this one can run at once."""
        if self.nodes:
            return self.nodes
        wanted = {"gpu": self.requests.gpu(output), "mem_mb": self.requests.mem_mb(output, 1)}
        fit = [self.limits[k] // each for k, each in wanted.items() if each and k in self.limits]
        return max(1, min([self.cores // self.threads(output), *fit]))

    @cached_property
    def speedup(self) -> int:
        """A guess at how many single cores a job that computes is worth."""
        if self.requests.has_gpu:
            return GPU_SPEEDUP
        return max(map(self.threads, self.requests.plan.graph.nodes))


class Costs:
    """A job takes its units of work of each kind, times that kind's seconds a unit.

    Those are timed directly, or fitted to the times of whole jobs, or failing both, guessed.
    """

    def __init__(self, machine: Machine) -> None:
        self.machine, self.graph = machine, machine.requests.plan.graph
        self.workload = Workload(self.graph)
        self.work, self._inputs = cache(self._work), cache(self.graph.inputs)
        self._side_by_side = cache(machine.side_by_side)
        self.timed: dict[Kind, float] = {}
        self.fit([])

    def rate(self, kind: Kind) -> float:
        if kind in self.timed:
            return self.timed[kind]
        if kind in self._fitted:
            return self._fitted[kind]
        if kind in self.workload.stand_ins:
            return self.seconds_for(self.workload.stand_ins[kind])
        return self._guess(kind) * (self._slowness if kind.action in COMPUTING else 1)

    def seconds_for(self, work: Work) -> float:
        return sum(units * self.rate(kind) for kind, units in work.items())

    def seconds(self, output: Path) -> float:
        return self.seconds_for(self.work(output))

    def fit(self, finished: Iterable[tuple[Work, float]]) -> None:
        """Learn from jobs and their seconds. Each round shares out a job's time among its kinds of
        work as the rates so far would, and takes new rates from those shares.
        """
        self._fitted: dict[Kind, float] = {}
        self._guess, self._slowness = cache(self._guess_here), 1.0
        alike = _pooled(finished)
        done: Counter[Kind] = sum((work for work, _ in alike), Counter())
        guesses = {kind: max(1e-9, self.rate(kind)) for kind in done}
        for _ in range(FITTING_ROUNDS):
            spent = dict.fromkeys(done, 0.0)
            for work, seconds in alike:
                overrun = seconds / self.seconds_for(dict(work))
                for kind, units in work.items():
                    spent[kind] += overrun * units * self.rate(kind)
            self._fitted = {kind: _blend(spent[kind], done[kind], guesses[kind]) for kind in done}
        # Networks that have not run yet are likely to miss their guess as the others did.
        seen = {kind: units for kind, units in done.items() if kind.action in COMPUTING}
        guessed = sum(units * self._guess(kind) for kind, units in seen.items())
        self._slowness = (self.seconds_for(dict(seen)) + GUESS_WEIGHT) / (guessed + GUESS_WEIGHT)

    def wall_seconds(self, left: Mapping[Path, float]) -> float:
        """For jobs that have these seconds left, each listed after its inputs."""
        ends: dict[Path, float] = {}
        for output, seconds in left.items():
            waits = (ends.get(each, 0.0) for each in self._inputs(output))
            ends[output] = seconds + max(waits, default=0.0)
        return max([sum(self.shares(left).values()), *ends.values()])

    def shares(self, left: Mapping[Path, float]) -> dict[Path, float]:
        """Each job's part in the time of a machine that is kept busy."""
        return {output: seconds / self._side_by_side(output) for output, seconds in left.items()}

    def _work(self, output: Path) -> Work:
        work = self.workload.of(output)
        if self.machine.starts_warm(output):
            del work[Kind(START)]
        return work

    def _guess_here(self, kind: Kind) -> float:
        return self.workload.guess(kind) / (self.machine.speedup if kind.action in COMPUTING else 1)


def _blend(seconds: float, units: float, guess: float) -> float:
    """Between the measured rate and the guess. Work that takes moments by both says little."""
    evidence = max(seconds, units * guess)
    return guess * (seconds / (units * guess)) ** (evidence / (evidence + GUESS_WEIGHT))


def _pooled(finished: Iterable[tuple[Work, float]]) -> list[tuple[Counter[Kind], float]]:
    """Jobs with the same kinds of work as one, so that thousands of shards cost no more."""
    pools: dict[frozenset[Kind], tuple[Counter[Kind], float]] = {}
    for work, seconds in finished:
        units, so_far = pools.get(frozenset(work), (Counter(), 0.0))
        units.update(work)
        pools[frozenset(work)] = units, so_far + seconds
    return list(pools.values())

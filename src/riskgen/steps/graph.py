"""The jobs of a study, by rule and name, and the files that connect them."""

import hashlib
import os
import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from riskgen.data.listing import names_below
from riskgen.errors import UserError
from riskgen.runtime.seeds import fingerprint
from riskgen.steps.job import Job
from riskgen.steps.rules import RULES

# Beside the studies' folders, none of which can have this name.
EMBEDDINGS = ".embeddings"
NAME_PATTERN = r"[A-Za-z0-9_][A-Za-z0-9_.+-]*"


class Node(NamedTuple):
    rule: str
    name: str
    job: Job


def slug(*parts: object, key: object = None) -> str:
    """Make a file name from users' words, which stays distinct for distinct words or keys."""
    text = "-".join(map(str, parts))
    safe = re.sub(r"[^a-z0-9_.+-]+", "-", text.lower()).strip("-.+")[:80] or "x"
    if key is None and len(parts) == 1 and safe == text:
        return safe
    return f"{safe}-{fingerprint(parts, key)[:8]}"


@dataclass
class Graph:
    root: Path
    downloads: Path
    nodes: dict[Path, Node] = field(default_factory=dict)
    # Held back until it is known that the run needs the job: one table may need only one dataset.
    problems: dict[Path, str] = field(default_factory=dict)
    # The files behind an outside input, where they are not simply those below it.
    watched: dict[Path, list[Path]] = field(default_factory=dict)
    _stamps: dict[tuple[Path, ...], str] = field(default_factory=dict)

    def pattern(self, rule: str) -> str:
        return f"{self.downloads if rule == 'download' else self.root}/{RULES[rule].output}"

    def output(self, rule: str, name: str = "") -> Path:
        return Path(self.pattern(rule).replace("{name}", name))

    def add(self, rule: str, name: str, job: Job) -> Path:
        output = self.output(rule, name)
        if self.nodes.setdefault(output, Node(rule, name, job)).job != job:
            raise UserError(f"Two things would be written to {output}. Rename one of them.")
        return output

    def add_by_content(self, rule: str, name: str, job: Job) -> Path:
        """Name the job by its settings too, so that equal jobs are one job."""
        return self.add(rule, slug(name, key=job.model_dump(mode="json")), job)

    def of_rule(self, *rules: str) -> dict[Path, Node]:
        return {path: node for path, node in self.nodes.items() if node.rule in rules}

    def inputs(self, output: Path) -> list[Path]:
        return [path for path in self.nodes[output].job.paths() if path in self.nodes]

    def outside_inputs(self, output: Path) -> list[Path]:
        return [path for path in self.nodes[output].job.paths() if path not in self.nodes]

    def stamp(self, output: Path) -> str:
        """Return a text that changes with the user's own files behind an output.

        A folder's date misses changes deep inside it.
        """
        if (paths := tuple(self.outside_inputs(output))) not in self._stamps:
            self._stamps[paths] = self._stamp_of(paths)
        return self._stamps[paths]

    def _stamp_of(self, paths: Iterable[Path]) -> str:
        digest = hashlib.sha256()
        for path in (each for given in paths for each in self.watched.get(given, [given])):
            # As text: a Path for each of a million files would take longer than the disk does.
            for file in names_below(path) if path.is_dir() else [str(path)]:
                if not file.lower().endswith(("/thumbs.db", "/desktop.ini")):
                    with suppress(FileNotFoundError):
                        facts = os.stat(file)  # noqa: PTH116
                        digest.update(os.fsencode(f"{file} {facts.st_size} {facts.st_mtime_ns}\0"))
        return digest.hexdigest()[:16]

    def needed(self, targets: Iterable[Path]) -> list[Path]:
        """List the targets and all that they depend on, each after its own inputs."""
        order: dict[Path, None] = {}

        def visit(output: Path) -> None:
            if output not in order:
                for each in self.inputs(output):
                    visit(each)
                order[output] = None

        for target in targets:
            visit(target)
        return list(order)

    def check(self, targets: Iterable[Path]) -> None:
        faults = []
        for output in self.needed(targets):
            if output in self.problems:
                faults.append(self.problems[output])
                continue
            missing = [path for path in self.outside_inputs(output) if not path.exists()]
            faults += [
                f"{path} does not exist (paths start from {Path.cwd()})." for path in missing
            ]
            faults += [
                f"{path} is a result of this study, which a run would replace. Copy it elsewhere."
                for path in self.outside_inputs(output)
                if any(Path(os.path.relpath(each)) in self.nodes for each in path.parents)
            ]
        if faults:
            raise UserError("\n".join(dict.fromkeys(faults)))

"""An image set is what one row of an experiment makes for one target."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from riskgen.runtime.seeds import derive_seed
from riskgen.steps import origins
from riskgen.steps.graph import slug
from riskgen.study.conditions import Conditions
from riskgen.study.experiments import Experiment, MethodRow


@dataclass(frozen=True)
class ImageSet:
    experiment_name: str
    experiment: Experiment
    method: str
    target: str
    round: int = 0  # of retraining
    split: Literal["test", "train"] = "test"  # that an attack alters
    teaches: bool = False  # its images are made to be trained on, and for nothing else
    total: int | None = None  # of such images, if not `count` for each class

    def seed(self, study_seed: int) -> int:
        if self.teaches:
            return derive_seed(study_seed, "teaching", self.round)
        return derive_seed(study_seed, "round", self.round) if self.round else study_seed

    @property
    def row(self) -> MethodRow:
        row = self.experiment.methods[self.method]
        return row.for_teaching if self.teaches else row

    @property
    def count(self) -> int:
        return self.experiment.per_category or self.experiment.images or 0

    @property
    def dataset(self) -> str:
        return str(self.experiment.dataset)

    @property
    def is_of_conditions(self) -> bool:
        return isinstance(self.row.settings, Conditions)

    @property
    def other_targets(self) -> list[str]:
        return [name for name in self.row.settings.also_aims_at if name != self.target]

    @property
    def name(self) -> str:
        """Return a name shared by rows that need the same images, whatever they are called."""
        settings = self.row.settings
        owner = self.target if settings.uses_target else self.dataset
        defence = self.experiment.defence if self.row.info.sees_purifier else None
        key: list[object] = [settings.changes, defence and defence.model_dump()]
        if self.round:
            key += [self.round, self.target]
        if self.teaches:
            key += ["teaching", self.target, self.count, self.total]
        if self.split != "test":
            key += [self.split, self.count]
        if self.row.file:
            key += [self.row.method, self.row.generates]
        return slug(self.row.method.rpartition(":")[2], owner, key=key)


def code_of(row: MethodRow) -> list[Path]:
    """List the user's files that a row runs, and what they import."""
    return [each for file in row.own_files for each in (file, *origins.companions(file))]

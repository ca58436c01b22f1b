"""The keys of an experiment: its rows of methods, their sweeps, its defence and retraining."""

import itertools
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import ConfigDict, Field, ValidationInfo, field_validator, model_validator

from riskgen.errors import suggest
from riskgen.study.backbones import Ability
from riskgen.study.conditions import Conditions
from riskgen.study.method_settings import OWN_FUNCTION, MethodSettings
from riskgen.study.methods import METHODS, Method, own_method
from riskgen.study.schema import (
    Count,
    Names,
    Positive,
    Settings,
    Whole,
    local,
    written_as,
)
from riskgen.study.sources import SOURCES
from riskgen.study.training import Training

MAX_SAMPLES = 5_000_000
MAX_SWEEP = 1000
MAX_ROUNDS, MAX_SEEDS = 20, 100
# Added to a classifier's name when the purifier stands in front of it.
DEFENDED = "+diffpure"
# Retraining in an experiment with `images`: one seed and one rival take minutes on a CPU.
AFTER_ATTACKS = {"seeds": 1, "original": False, "mixup": None}


class Defence(Settings):
    """The defence is DiffPure. `t` counts steps of the 1000-step training schedule."""

    diffusion: str
    t: Annotated[Whole, Field(le=1000)] = 100


class Retraining(Settings):
    # `teach` makes images of its own to train on. `paper` trains on those of the report.
    recipe: Literal["teach", "paper"] | None = None
    seeds: Annotated[Whole, Field(le=MAX_SEEDS)] = 3
    targets: Names | None = None
    methods: Names | None = None
    keep: Literal["judged", "lasting", "all"] = "judged"
    images: Count | None = None
    rounds: Annotated[Whole, Field(le=MAX_ROUNDS)] = 1
    original: bool = True
    mixup: Positive | None = 1.0
    trivialaugment: bool = True
    unlabelled: bool = True
    real: Count | None = None
    start: Literal["finetune", "afresh"] | None = None
    train: Annotated[dict[str, Any], written_as("object", "string", "null")] = {}  # noqa: RUF012

    @model_validator(mode="after")
    def _keeps_what_it_has(self) -> "Retraining":
        if self.recipe == "teach" and self.keep != "judged":
            raise ValueError("`keep` chooses the report's images, so it takes `recipe: paper`")
        return self

    @field_validator("train", mode="before")
    @classmethod
    def _as_given(cls, given: Any) -> Any:
        """Keep only the keys that were given.

        Without a `recipe`, they change the one that suits where training starts.
        """
        given = {"recipe": given} if isinstance(given, str) else given or {}
        return Training.model_validate(given).model_dump(include=set(given))


class MethodRow(Settings):
    """A method row is one row of the tables: a method's name, and that method's own settings."""

    model_config = ConfigDict(extra="allow")
    method: str
    # Filled in by the experiment, for a method from the user's file.
    generates: bool = False

    @model_validator(mode="after")
    def _is_valid(self) -> "MethodRow":
        if self.method not in METHODS and not self.file:
            if ":" in self.method or ".py" in self.method:
                raise ValueError("write a method of your own as python:FILE:FUNCTION")
            raise ValueError(f"unknown method '{self.method}'. {suggest(self.method, METHODS)}")
        if (source := self.settings.wanted_source) and source not in self.info.sources:
            raise ValueError(f"unknown source '{source}'. {suggest(source, self.info.sources)}")
        return self

    @property
    def file(self) -> Path | None:
        """Return the file that defines a user's own method, or None for one of ours."""
        found = re.match(OWN_FUNCTION, self.method)
        return local(found[1]) if found else None

    @property
    def loss(self) -> tuple[Path, str] | None:
        """Return the file and name of a user's own loss for RiskyDiff."""
        given = not self.file and (self.model_extra or {}).get("loss")
        found = re.match(OWN_FUNCTION, given or "")
        return (local(found[1]), found[2]) if found else None

    @property
    def own_files(self) -> list[Path]:
        """List the user's files that hold the row's method, its loss or its conditions."""
        files = [self.file, self.loss and self.loss[0]]
        if isinstance(settings := self.settings, Conditions):
            files += settings.own_files
        return [file for file in files if file]

    @property
    def recipe(self) -> str | None:
        """Return the recipe's name.

        A user's method takes only its sampling steps from one, so it goes by none.
        """
        return None if self.file else self.settings.model_dump().get("recipe")

    @property
    def info(self) -> Method:
        if self.file:
            return own_method(
                self.method, self.generates, bool((self.model_extra or {}).get("diffusion"))
            )
        return METHODS[self.method]

    @property
    def settings(self) -> MethodSettings:
        return self.info.settings.model_validate(self.model_extra)

    @property
    def sources(self) -> tuple[str, ...]:
        """List the sources that the row may start from, by preference. The backbone decides."""
        return (source,) if (source := self.settings.wanted_source) else self.info.sources

    @property
    def backbone_needs(self) -> set[Ability]:
        needs = {self.info.needs, SOURCES[self.sources[-1]].needs}
        # A recipe's conformity term applies where it can. One that the user wrote must.
        if self.settings.needs_text and {"conformity", "text_embeds"} & set(self.model_extra or {}):
            needs.add("embeddings")
        return {each for each in needs if each}

    @property
    def resolved(self) -> "MethodRow":
        """Return the row with every value of its recipe written out."""
        return self.changed(**self.settings.model_dump())

    @property
    def for_teaching(self) -> "MethodRow":
        own = self.settings.for_teaching(self.model_extra or {})
        return MethodRow(method=self.method, generates=self.generates, **own)

    def changed(self, **settings: Any) -> "MethodRow":
        return MethodRow(**self.model_dump() | settings)


class Experiment(Settings):
    dataset: str | None = None
    targets: Annotated[Names, Field(min_length=1)]
    transfer: Names = Field(default_factory=list)
    per_category: Annotated[Whole, Field(le=MAX_SAMPLES)] | None = None
    images: Annotated[Whole, Field(le=MAX_SAMPLES)] | None = None
    methods: Annotated[dict[str, MethodRow], Field(min_length=1)]
    categories_per_shard: Count | None = None
    images_per_shard: Count = 256
    defence: Defence | None = None
    features: str | None = "judge"
    retrain: Retraining | None = None

    @field_validator("methods", mode="before")
    @classmethod
    def _expand_sweeps(cls, rows: Any, so_far: ValidationInfo) -> Any:
        if isinstance(rows, list) and all(isinstance(name, str) for name in rows):
            rows = dict.fromkeys(rows)
        if not isinstance(rows, dict):
            return rows
        rows = dict(each for name, row in rows.items() for each in _sweep(str(name), row))
        kind = {"generates": bool(so_far.data.get("per_category"))}
        return {name: row | kind if isinstance(row, dict) else row for name, row in rows.items()}

    @field_validator("retrain", mode="before")
    @classmethod
    def _with_defaults_of_its_kind(cls, given: Any, so_far: ValidationInfo) -> Any:
        attacks = isinstance(given, dict) and so_far.data.get("images")
        return AFTER_ATTACKS | given if attacks else given

    @model_validator(mode="after")
    def _is_of_one_kind(self) -> "Experiment":
        if (self.per_category is None) == (self.images is None):
            raise ValueError("give `per_category` to generate images, or `images` to attack them")
        for name, row in self.methods.items():
            if row.info.kind != self.kind:
                key = "per_category" if row.info.kind == "generate" else "images"
                raise ValueError(f"method '{name}' belongs in an experiment with `{key}`")
        return self

    @property
    def kind(self) -> str:
        return "generate" if self.per_category else "attack"

    @property
    def teaches(self) -> bool:
        """Tell whether retraining makes images of its own, and does not take the report's."""
        if not self.retrain or self.kind != "generate":
            return False
        if self.retrain.recipe:
            return self.retrain.recipe == "teach"
        rows = [self.methods[name] for name in self.retrain.methods or self.methods]
        return self.retrain.keep == "judged" and all(row.recipe != "paper" for row in rows)

    def control_of(self, name: str, among: Iterable[str]) -> str | None:
        """Name the row that is this one with guidance off: same sampler, same settings."""
        row = self.methods[name]
        for other in (each for each in among if self.methods[each].method == row.info.control):
            theirs = self.methods[other].settings.shared_with_control
            if row.settings.shared_with_control.items() <= theirs.items():
                return other
        return None

    @property
    def scorers(self) -> list[str]:
        return list(dict.fromkeys([*self.targets, *self.transfer]))


def _sweep(name: str, row: Any) -> Iterable[tuple[str, Any]]:
    """Return a row for each combination of listed values, named like `riskydiff scale=5`."""
    if not isinstance(row, dict | None):
        return [(name, row)]
    row = {"method": name} | (row or {})
    lists = {key: value for key, value in row.items() if isinstance(value, list)}
    if all(isinstance(end, int) for end in lists.get("window", [None])):
        del lists["window"]  # one window, not a sweep
    method = METHODS.get(str(row["method"]))
    for key in method.settings.lists if method else ():
        lists.pop(key, None)
    combinations = list(itertools.islice(itertools.product(*lists.values()), MAX_SWEEP + 1))
    if not 0 < len(combinations) <= MAX_SWEEP:
        raise ValueError(f"the sweep of '{name}' must have 1 to {MAX_SWEEP} combinations")
    swept = [dict(zip(lists, values, strict=True)) for values in combinations]
    return [(" ".join([name, *map(_spell, each.items())]), row | each) for each in swept]


def _spell(setting: tuple[str, Any]) -> str:
    key, value = setting
    if isinstance(value, list):
        return f"{key}={'-'.join(map(str, value))}"
    return f"{key}={str(value).lower() if isinstance(value, bool) else value}"

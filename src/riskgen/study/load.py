"""Loads a YAML file as a study in which every name refers to something."""

from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

import yaml
from pydantic import BaseModel, ValidationError

from riskgen.errors import UserError, suggest
from riskgen.study.config import Study
from riskgen.study.experiments import Experiment, MethodRow
from riskgen.study.miniature import miniature
from riskgen.study.urls import hide_tokens


class _NoRepeats(yaml.SafeLoader):
    """This loader refuses a repeated key.

    PyYAML keeps the last of two equal keys, which would drop a method without a word.
    """

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, _ in node.value:
            if str(key.value) in seen:
                raise yaml.MarkedYAMLError(None, None, f"'{key.value}' is repeated", key.start_mark)
            seen.add(str(key.value))
        return super().construct_mapping(node, deep)


def _keep_spellings(node: yaml.Node, seen: set[int]) -> None:
    """Mark as text what YAML would respell: 1.10, 007 and dates. Numeric keys still read it."""
    if id(node) in seen:
        return
    seen.add(id(node))
    if isinstance(node, yaml.MappingNode):
        for key, value in node.value:
            # A sweep's rows are named by the values as YAML reads them.
            rows = key.value == "methods" and isinstance(value, yaml.MappingNode)
            for each in [key, *(name for name, _ in value.value)] if rows else [key, value]:
                _keep_spellings(each, seen)
    elif isinstance(node, yaml.SequenceNode):
        for each in node.value:
            _keep_spellings(each, seen)
    elif (kind := node.tag.rpartition(":")[2]) == "timestamp" or (
        kind in ("int", "float") and str(yaml.safe_load(node.value)) != node.value
    ):
        node.tag = yaml.resolver.BaseResolver.DEFAULT_SCALAR_TAG


def read_study_file(path: Path) -> dict[str, Any]:
    try:
        with path.open(encoding="utf-8") as stream:
            loader = _NoRepeats(stream)
            if document := loader.get_single_node():
                _keep_spellings(document, set())
            content = document and loader.construct_document(document)
            stream.seek(0)
            yaml.safe_load(stream)  # as Snakemake will
    except RecursionError:
        raise UserError(f"{path} nests its brackets too deeply to be read.") from None
    except (OSError, UnicodeError, yaml.YAMLError) as error:
        raise UserError(f"{path} cannot be read as UTF-8 YAML: {error}") from None
    except ValueError as error:
        raise UserError(
            f"{path} has an impossible date or number ({error}). Put it in quotes."
        ) from None
    if not isinstance(content, dict):
        raise UserError(f"{path} holds no study. `riskgen init` writes one.")
    return content


def validated[Model: BaseModel](
    model: type[Model], given: Mapping[str, Any], subject: str
) -> Model:
    try:
        return model.model_validate(dict(given))
    except ValidationError as invalid:
        lines = []
        for error in invalid.errors():
            place = ".".join(str(part) for part in error["loc"] if "[" not in str(part))
            text = error["msg"].removeprefix("Value error, ")
            if error["type"] == "string_type" and isinstance(error["input"], bool):
                text = "YAML reads yes, no, on and off as true or false; put the name in quotes"
            lines.append(f"  {place}: {text}" if place else f"  {text}")
        raise UserError("\n".join([f"{subject} is not valid:", *lines])) from None


def load_study(config: Mapping[str, Any]) -> Study:
    study = _linked(validated(Study, hide_tokens(config), "The study"))
    return miniature(study) if study.miniature else study


def choose(name: str | None, among: Collection[str], place: str) -> str:
    """Return the named entry, or the only one if none is named."""
    if name is None and len(among) == 1:
        return next(iter(among))
    if name is None:
        raise UserError(f"{place} is missing. {suggest('', among)}")
    if name not in among:
        raise UserError(f"{place}: '{name}' is not defined. {suggest(name, among)}")
    return name


def _linked(study: Study) -> Study:
    """Check each reference, and fill in those that can mean only one thing."""
    classifiers = {
        name: spec.model_copy(
            update={"dataset": choose(spec.dataset, study.datasets, f"classifiers.{name}.dataset")}
        )
        for name, spec in study.classifiers.items()
    }
    study = study.model_copy(update={"classifiers": classifiers})
    for name, backbone in study.diffusion.items():
        if backbone.trained_on:
            key = "train" if backbone.train else "adapt"
            choose(backbone.trained_on, study.datasets, f"diffusion.{name}.{key}.dataset")
    for name, dataset in study.datasets.items():
        own = [key for key, spec in classifiers.items() if spec.dataset == name]
        for role in ("judge", "second_judge", "holder"):
            if isinstance(given := getattr(dataset, role), str) and ":" not in given:
                choose(given, ["auto", "none", *own], f"datasets.{name}.{role}")
    experiments = {
        name: _linked_experiment(study, experiment, f"experiments.{name}")
        for name, experiment in study.experiments.items()
    }
    for name in study.only or []:
        choose(name, experiments, "only")
    for name in study.skip:
        choose(name, {row for each in experiments.values() for row in each.methods}, "skip")
    return study.model_copy(update={"experiments": experiments})


def _linked_experiment(study: Study, experiment: Experiment, place: str) -> Experiment:
    aimed_at = [name for row in experiment.methods.values() for name in row.settings.also_aims_at]
    for name in [*experiment.scorers, *aimed_at]:
        choose(name, study.classifiers, place)
    own_dataset = experiment.dataset or study.classifiers[experiment.targets[0]].dataset
    dataset = choose(own_dataset, study.datasets, f"{place}.dataset")
    for name in [*experiment.scorers, *aimed_at]:
        if study.classifiers[name].dataset != dataset:
            raise UserError(f"{place}: classifier '{name}' does not belong to dataset '{dataset}'.")
    if (judge := study.datasets[dataset].judge) in [*experiment.targets, *aimed_at]:
        raise UserError(f"{place}: '{judge}' is the judge, so it cannot be a target as well.")
    if experiment.features:
        extractors = ["judge", "inception", "none", *study.classifiers]
        choose(experiment.features, extractors, f"{place}.features")
    if experiment.defence:
        choose(experiment.defence.diffusion, study.diffusion, f"{place}.defence.diffusion")
    if experiment.retrain:
        for name in experiment.retrain.targets or []:
            choose(name, experiment.targets, f"{place}.retrain.targets")
        for name in experiment.retrain.methods or []:
            choose(name, experiment.methods, f"{place}.retrain.methods")
        if experiment.retrain.real and "train" not in study.datasets[dataset].limit:
            raise UserError(f"{place}.retrain.real takes the images that `limit.train` leaves out.")

    def with_backbone(name: str, row: MethodRow) -> MethodRow:
        if not row.info.backbone:
            return row
        given = row.settings.model_dump()["diffusion"]
        key = f"{place}.methods.{name}.diffusion"
        return row.changed(diffusion=choose(given, study.diffusion, key))

    methods = {name: with_backbone(name, row) for name, row in experiment.methods.items()}
    return experiment.model_copy(update={"dataset": dataset, "methods": methods})

"""Works out which of a network's outputs stands for which of a dataset's classes."""

import re
from collections import defaultdict

from riskgen.data.dataset import DatasetCard
from riskgen.data.listing import folded
from riskgen.data.synsets import imagenet_lemmas
from riskgen.errors import UserError, some, suggest
from riskgen.models.class_names import UNNAMED

NO_OUTPUT = -1


class OtherClasses(UserError):
    """The model was made for other classes than the data has. A new last layer would fit it."""


def match_classes(
    data: DatasetCard, outputs: int, given: list[str] | None, declared: list[str] | None
) -> tuple[list[int], list[str]]:
    """Return the output behind each column, and each column's name. Labels come first."""
    if given and len(given) != outputs:
        raise UserError(f"`classes` lists {len(given)} names, but the model has {outputs} outputs.")
    aliases = [[name] for name in given or declared or []]
    if given:
        found = _by_name(data, aliases)
    elif (named := _by_name_if_possible(data, aliases)) is not None:
        found = named
    elif outputs == len(data.classes):
        found = {label: label for label in range(outputs)}
    elif outputs == len(data.labels):
        found = {label: output for output, label in enumerate(data.labels)}
    elif all(c.key.isdecimal() and int(c.key) < outputs for c in data.classes):
        found = {label: int(category.key) for label, category in enumerate(data.classes)}
    elif outputs == 1000 and not aliases:
        aliases = [[*lemmas, synset] for synset, lemmas in imagenet_lemmas().items()]
        found = _by_name(data, aliases)
    elif aliases:
        found = _by_name(data, aliases)
    else:
        raise OtherClasses(
            f"The model has {outputs} outputs, but the data has {len(data.labels)} classes. "
            "List its `classes` in order, or add `train: finetune` to teach it yours."
        )
    others = sorted(set(range(outputs)) - set(found.values()))
    columns = [found.get(label, NO_OUTPUT) for label in range(len(data.classes))] + others
    names = [aliases[output][0] if aliases else f"output {output}" for output in others]
    return columns, [category.name for category in data.classes] + names


def following_names(
    columns: list[int], class_names: list[str], old: list[str], new: list[str]
) -> list[int]:
    """Return `columns` for weights that name their outputs `new`, where the former said `old`."""
    unnamed = all(UNNAMED.fullmatch(name) for name in new)
    if unnamed or [*map(folded, new)] == [*map(folded, old)]:
        return columns
    used = [(at, output) for at, output in enumerate(columns) if output != NO_OUTPUT]
    outputs, missing = {folded(name): output for output, name in enumerate(new)}, []
    spellings = [{at: old[output] for at, output in used}] if len(old) == len(used) else []
    for names in [*spellings, {at: class_names[at] for at, _ in used}]:
        moved = {at: outputs[folded(name)] for at, name in names.items() if folded(name) in outputs}
        # The study may know no name for the outputs beyond its own classes.
        nameless = [at for at, name in names.items() if re.fullmatch(r"output \d+", name)]
        moved |= zip(nameless, sorted({*range(len(new))} - {*moved.values()}), strict=False)
        if len(set(moved.values())) == len(used):
            return [moved.get(at, NO_OUTPUT) for at in range(len(columns))]
        missing = [name for at, name in names.items() if at not in moved]
    raise UserError(f"it names {some(new)}, and has no output for {some(missing) or 'each'}.")


def usual_orders(data: DatasetCard, columns: list[int]) -> list[list[str]]:
    """List other tools' orders of the classes, if the model has one output for each."""
    if len(columns) != len(data.classes):
        return []
    keys = [each.key for each, at in zip(data.classes, columns, strict=True) if at != NO_OUTPUT]
    orders = dict.fromkeys(tuple(sorted(keys, key=key)) for key in (_natural, str.lower, str))
    return [list(order) for order in orders if columns_for(data, list(order)) != columns]


def reordered(data: DatasetCard, columns: list[int], swaps: dict[int, int]) -> list[str] | None:
    """Return the class order that undoes `swaps`, the usual answer for each displaced class."""
    if not swaps or len(columns) != len(data.classes) or set(swaps) != set(swaps.values()):
        return None
    outputs = {each.key: columns[swaps.get(at, at)] for at, each in enumerate(data.classes)}
    return sorted((key for key in outputs if outputs[key] != NO_OUTPUT), key=outputs.__getitem__)


def columns_for(data: DatasetCard, order: list[str]) -> list[int]:
    outputs = {key: output for output, key in enumerate(order)}
    return [outputs.get(category.key, NO_OUTPUT) for category in data.classes]


def _natural(key: str) -> list[int | str]:
    """Return the key by which timm sorts folders: 2 before 10, and ignoring case."""
    parts = re.split(r"(\d+)", key.lower())
    return [int(part) if at % 2 else part for at, part in enumerate(parts)]


def _by_name_if_possible(data: DatasetCard, aliases: list[list[str]]) -> dict[int, int] | None:
    if len(data.classes) == len(aliases) == 1000:
        return None  # ImageNet's names repeat, and its order is the same everywhere
    try:
        return _by_name(data, aliases)
    except UserError:
        return None


def _by_name(data: DatasetCard, aliases: list[list[str]]) -> dict[int, int]:
    outputs_of = defaultdict(set)
    for output, names in enumerate(aliases):
        for name in names:
            for spelling in (name, *name.split(", ")):
                outputs_of[folded(spelling)].add(output)
    found = {}
    for label, category in enumerate(data.classes):
        keys = folded(category.key), folded(category.name)
        outputs = next((outputs_of[key] for key in keys if key in outputs_of), set())
        if len(outputs) == 1:
            found[label] = next(iter(outputs))
        elif label in data.labels and outputs:
            raise UserError(
                f"Class '{category.key}' could be the model's output {some(sorted(outputs))}. "
                "Name its folder by synset id, or list the model's `classes`."
            )
        elif label in data.labels:
            raise OtherClasses(
                f"The model has no class '{category.key}'. {suggest(category.name, outputs_of)} "
                "List its `classes`, or add `train: finetune` to teach it yours."
            )
    if len(set(found.values())) < len(found):
        raise UserError("Two of the data's classes name the same output of the model.")
    return found

"""Reads class names from label files, and from the files that hold a model's weights."""

import ast
import json
import re
from collections.abc import Collection, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from riskgen.data.listing import folded
from riskgen.errors import UserError, some

# Where transformers, timm, ImageFolder, Ultralytics and training scripts keep the names.
KEYS = (
    *("id2label", "label_names", "class_to_idx", "idx_to_class", "label2id"),
    *("class_names", "classes", "names"),
)
NUMBERED = re.compile(r"(\d{1,9})(?:\s*[:,;=)]\s*|\.\s+|\s+-\s+|\s+)(\S.*)")
# What transformers calls classes that nobody has named.
UNNAMED = re.compile(r"LABEL_\d+")


def declared_in(facts: Any) -> list[str] | None:
    """Return the class names among a checkpoint's or a config's entries, in the outputs' order."""
    if not isinstance(facts, Mapping):
        return None
    found = (_in_order(facts[key]) for key in KEYS if key in facts)
    names = next(filter(None, found), None) or declared_in(facts.get("hyper_parameters"))
    return None if not names or all(map(UNNAMED.fullmatch, names)) else names


def declared_beside(weights: Path) -> list[str] | None:
    """Return the names in the config that transformers and timm save beside their weights."""
    if not re.fullmatch(r"(pytorch_)?model\.(safetensors|bin)", weights.name):
        return None
    with suppress(OSError, ValueError):
        return declared_in(json.loads(weights.with_name("config.json").read_bytes()))
    return None


def _in_order(value: Any) -> list[str] | None:
    """Take a list, a map from numbers to names or the reverse, or any of these as text."""
    if isinstance(value, str):
        try:
            value = ast.literal_eval(value) if value.lstrip()[:2] != '["' else json.loads(value)
        except (ValueError, SyntaxError, TypeError, RecursionError):
            return None
    if isinstance(value, Mapping):
        pairs = list(value.items())
        if all(isinstance(number, int) and isinstance(name, str) for name, number in pairs):
            pairs = [(number, name) for name, number in pairs]
        value = _by_number([(int(k), name) for k, name in pairs if str(k).isdecimal()], len(pairs))
    if isinstance(value, list | tuple) and all(isinstance(each, str) for each in value):
        return list(value)
    return None


def _by_number(pairs: list[tuple[int, Any]], count: int) -> list[Any] | None:
    """Return the names in order, if their numbers run from 0 or from 1 without a gap."""
    if sorted(number for number, _ in pairs) in ([*range(count)], [*range(1, count + 1)]):
        return [name for _, name in sorted(pairs)]
    return None


def read_class_list(file: Path) -> list[str]:
    """Return a text file's lines, or the names in a JSON file."""
    try:
        text = file.read_text(encoding="utf-8-sig")
        content = json.loads(text) if file.suffix.lower() == ".json" else None
    except ValueError as error:
        raise UserError(f"{file} is not a readable list of classes: {error}.") from None
    if content is None:
        return [line.strip() for line in text.splitlines() if line.strip()]
    if not (names := declared_in(content) or _in_order(content)):
        raise UserError(f"{file} holds no list of class names, and no numbers for them.")
    return names


def without_numbers(lines: list[str], known: Collection[str]) -> list[str]:
    """Read lines such as "0 cat" or "1,dog" as an output's number and its name.

    Lines stay whole where that matches as many of the `known` classes, as "1 euro" may.
    """
    known = set(map(folded, known))
    matches = [NUMBERED.fullmatch(line) for line in lines]
    if len(lines) > 1 and not matches[0] and folded(lines[0]) not in known:
        matches = matches[1:]  # a table's headings
    pairs = [(int(each[1]), _unquoted(each[2])) for each in matches if each]
    whole, bare = (len(known & {*map(folded, each)}) for each in (lines, [n for _, n in pairs]))
    if not pairs or len(pairs) < len(matches) or whole >= max(1, bare):
        return lines
    if names := _by_number(pairs, len(pairs)):
        return names
    if not bare:
        return lines
    raise UserError(
        f"The numbers in `classes` ({some(sorted(number for number, _ in pairs), 12)}) must count "
        "the model's outputs from 0 or from 1, each once."
    )


def _unquoted(name: str) -> str:
    quoted = re.fullmatch(r"""(["'])(.*)\1,?""", name)
    return quoted[2] if quoted else name

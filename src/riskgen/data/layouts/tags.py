"""Tells cells that hold several tags from class names of several words."""

import re
from collections.abc import Collection, Mapping

from riskgen.errors import UserError

# Class names have spaces and commas too ("hot dog", "tench, Tinca tinca"), but rarely the others.
SEPARATORS, PLAIN_SEPARATORS = (";", "|", ",", " "), (";", "|")


def several_tags(labels: Collection[str]) -> str | None:
    """Return one of the distinct labels that is a list of tags, if the table has such lists."""
    for separator in SEPARATORS:
        parts = {label: _parts(label, separator) for label in sorted(labels)}
        singles = {tag for tags in parts.values() if len(tags) == 1 for tag in tags}
        longer = {label: tags for label, tags in parts.items() if len(tags) > 1}
        if separator in PLAIN_SEPARATORS:
            lists = [label for label, tags in longer.items() if tags & singles]
        else:
            lists = [label for label, tags in longer.items() if tags <= singles]
        # Among many names with spaces, one such as "orange juice" may be two others by chance.
        if lists and (separator != " " or 2 * len(lists) >= len(longer)):
            return lists[0]
        if found := _recombined(longer, set(parts.values())):
            return found
    return None


def _parts(label: str, separator: str) -> frozenset[str]:
    label = " ".join(label.split())
    tags = (re.sub(r"^[\s\[('\"]+|[\s\])'\"]+$", "", each) for each in label.split(separator))
    return frozenset(tag.casefold() for tag in tags if tag)


def _recombined(longer: dict[str, frozenset[str]], every: set[frozenset[str]]) -> str | None:
    """Find lists of tags that seldom stand alone: most are another label with one tag more."""
    extended = [label for label, tags in longer.items() if any(tags - {t} in every for t in tags)]
    words = frozenset().union(*every)
    many = len(longer) > len(words) and 2 * len(extended) > len(longer)
    return extended[0] if many and any(len(longer[label]) > 2 for label in extended) else None


def check_one_label_each(images: Mapping[str, str], subject: object) -> None:
    """Refuse multi-label data. `images` names one image for each distinct label."""
    if label := several_tags(images):
        raise UserError(
            f"{subject}: {images[label]} has several labels ({label}), and riskgen takes one class "
            "for each image. For multi-label data, make a yes/no column for one tag and name it as "
            "`label_column`. If this is the name of one class, join its words with `_`."
        )

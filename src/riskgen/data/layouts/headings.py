"""What the columns of a table are usually called."""

import re
from collections.abc import Sequence

from riskgen.data.listing import plain_label
from riskgen.errors import UserError, suggest

HEADINGS = {
    "file": ("file", "filename", "filepath", "path", "image", "imagepath", "imagefile", "img"),
    "label": ("label", "labels", "class", "classname", "category", "target"),
    "split": ("split", "set", "subset"),
    "domain": ("domain",),
}
# These count where no column has one of the usual names.
RARER_LABELS = re.compile(r"diagnosis|dx|species|breed|(label|class|category)(id|name)")
IDS = re.compile(
    r"(image|img|file|photo|sample|row)?(id|idx|index|no|nr|number)|row|unnamed0|idcode|imagename"
)
# The widest first: a patient has several lesions.
_OWNERS = "patient participant subject person individual animal case study lesion specimen slide"
_THINGS = "product item group video sequence series"
GROUPS = [
    re.compile(rf"{word}(id|uid|no|nr|number|code){'?' if word.startswith('pa') else ''}")
    for word in f"{_OWNERS} {_THINGS}".split()
]
MISSING = re.compile(r"|n/a|#n/a|nan|null|inf|#[\w/]+[!?]", re.IGNORECASE)
NO_GROUPS = "none"


def plain(heading: str) -> str:
    return re.sub(r"\W|_", "", heading.casefold())


def is_file_heading(cell: str, given: str | None) -> bool:
    name = plain(cell)
    # "no" is more often a label than a heading.
    numbering = name != "no" and bool(IDS.fullmatch(name))
    return numbering or name in (*HEADINGS["file"], plain(given or "file"))


def group_column(headings: Sequence[str], given: str | None, place: object) -> int | None:
    """Find the column that the user named, or else one that is plainly a patient's or item's id."""
    names = [plain(heading) for heading in headings]
    if given is None:
        found = (at for form in GROUPS for at, name in enumerate(names) if form.fullmatch(name))
        return next(found, None)
    if plain(given) == NO_GROUPS:
        return None
    if plain(given) not in names:
        raise UserError(f"{place} has no column '{given}'. {suggest(given, headings)}")
    return names.index(plain(given))


def group_of(cell: str) -> str:
    """Return the group that a cell names, or "" for an image that is a group of its own."""
    absent = MISSING.fullmatch(cell) or cell.casefold() in ("na", "none", "unknown", "-", "?")
    return "" if absent else plain_label(cell).casefold()

"""Files that a study does without. A few unreadable ones are accidents; many stop the study."""

from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from riskgen.data.listing import MASK, MISSING_FILE, NO_LABEL_GIVEN
from riskgen.data.spreadsheet import without_formulas
from riskgen.errors import UserError, some

# Without more than this, accuracy on the rest would say little about the dataset, or the class.
MOST_OF_ALL, MOST_OF_A_CLASS = 0.1, 0.5
MOST_LISTED = 500
FILE = "left-out.csv"
UNREADABLE = "unreadable"
PHRASES = {
    UNREADABLE: "cannot be read",
    MISSING_FILE: "are named in the table but do not exist",
    NO_LABEL_GIVEN: "have no label in the table",
    MASK: "are segmentation masks of other images",
}


class Unreadable(NamedTuple):
    id: str
    key: str  # of its class, or "" without one
    message: str


def stop_if_many(bad: Sequence[Unreadable], tried: Counter[str]) -> None:
    """Stop if too many files cannot be read.

    `tried` counts the files of each class, the bad ones too.
    """
    by_class = Counter(each.key for each in bad)
    thinned = [key for key, count in by_class.items() if count > MOST_OF_A_CLASS * tried[key]]
    # Images without labels measure nothing, so only the looser limit holds for them.
    if len(bad) - by_class[""] > MOST_OF_ALL * tried.total():
        extent = f"{len(bad)} of {tried.total()} images"
    elif thinned:
        whose = f"images of class '{thinned[0]}'" if thinned[0] else "unlabelled images"
        extent = f"{by_class[thinned[0]]} of {tried[thinned[0]]} {whose}"
    else:
        return
    lines = [each.message for each in bad[:MOST_LISTED]]
    if len(bad) > MOST_LISTED:
        lines.append(f"And {len(bad) - MOST_LISTED} more.")
    advice = "Replace them, or list them under `exclude`."
    raise UserError(
        "\n  ".join([f"{extent} cannot be read, which is too many to leave out. {advice}", *lines])
    )


def record_left_out(
    reasons: Mapping[str, str], unreadable: Sequence[Unreadable], folder: Path, name: str
) -> list[str]:
    """List the files that are left out in a table, and return a note for each reason."""
    rows = [(file, reason, "") for file, reason in reasons.items()]
    rows += [(each.id, UNREADABLE, each.message) for each in unreadable]
    table = pd.DataFrame(sorted(rows), columns=["file", "reason", "detail"], dtype="str")
    without_formulas(table).to_csv(folder / FILE, index=False)
    return [
        f"{len(files)} files {PHRASES[str(reason)]} and are left out: "
        f"{some(files, 3 if reason == MASK else 20)}. work/data/{name}/{FILE} lists them all."
        for reason, files in table.groupby("reason")["file"]
    ]

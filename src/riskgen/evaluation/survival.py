"""What becomes of a class's label under a condition: it survives, changes, or nobody can tell.

A survival table has a row for each `condition`, `severity` and `label`, with its `fate` and the
classes that its changed images have become (`becomes`).
"""

import numpy as np
import pandas as pd

SURVIVES, CHANGED, UNKNOWN = "survives", "changed", "cannot tell"
ALL_CLASSES = -1  # the label of the rows that speak for the classes together
# The label survives if the judge keeps it on this share of the images that it had right.
SURVIVING = 0.75
# It has changed if this share of them has become like real images of other classes.
CHANGING = 0.5
LEAST_JUDGED = 3
COUNTS = ["judged", "kept", "changed"]
KEYS = ["condition", "severity", "label"]


def with_fates(counts: pd.DataFrame) -> pd.DataFrame:
    """Decide each class's fate from its COUNTS, and add the rows for all classes together.

    A condition that leads into another class blurs the line between the two from its first step,
    so the change counts from the first severity at which the judge loses any image of the class.
    """
    enough = counts["judged"] >= LEAST_JUDGED
    turns = enough & (counts["changed"] >= CHANGING * counts["judged"])
    ever_turns = turns.groupby([counts["condition"], counts["label"]]).transform("any")
    counts = counts.assign(
        fate=_fates(counts, ever_turns & (counts["kept"] < counts["judged"])),
        fails=enough & (counts["kept"] < CHANGING * counts["judged"]),
        turns=ever_turns,
    )
    cells = counts.groupby(["condition", "severity"], as_index=False)
    together = cells[[*COUNTS, "fails", "turns"]].sum().assign(label=ALL_CLASSES)
    together["fate"] = _fates(together, together["turns"] > 0)
    together.loc[(together["fails"] > 0) & (together["fate"] == SURVIVES), "fate"] = UNKNOWN
    return pd.concat([together, counts], ignore_index=True)[[*KEYS, *COUNTS, "becomes", "fate"]]


def _fates(counts: pd.DataFrame, changed: "pd.Series[bool]") -> "pd.Series[str]":
    survives = (counts["judged"] >= LEAST_JUDGED) & (counts["kept"] >= SURVIVING * counts["judged"])
    return survives.map({True: SURVIVES, False: UNKNOWN}).mask(changed, CHANGED)


def fates_of(cells: pd.DataFrame, survival: pd.DataFrame) -> "pd.Series[str]":
    """Look up rows that have the KEYS. Nobody can tell of a class that the judge was not shown."""
    found = cells[KEYS].merge(survival, "left", KEYS)["fate"]
    return found.fillna(UNKNOWN).set_axis(cells.index)


def fates_of_errors(errors: pd.DataFrame, survival: pd.DataFrame) -> "pd.Series[str]":
    """Return the fate of each error's label.

    An error is excused only if its `prediction` is a class that its condition leads into.
    """
    changed = survival[survival["fate"] == CHANGED].explode("becomes")
    leads_into = set(zip(changed["condition"], changed["becomes"], strict=True))
    excused = [
        each in leads_into for each in zip(errors["condition"], errors["prediction"], strict=True)
    ]
    return (
        fates_of(errors, survival).replace(CHANGED, UNKNOWN).mask(np.array(excused, bool), CHANGED)
    )


def safe_severity(survival: pd.DataFrame, condition: str, highest: int) -> int:
    """Give the harshest severity up to which every class may be trained under a condition.

    All classes share it. Otherwise the condition itself would tell the model which class it sees.
    """
    together = survival[(survival["condition"] == condition) & (survival["label"] == ALL_CLASSES)]
    return int(min(together["severity"][together["fate"] != SURVIVES], default=highest + 1)) - 1

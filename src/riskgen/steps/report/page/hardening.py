"""What retraining fixed and broke under changed conditions."""

from pathlib import Path

import numpy as np
import pandas as pd

from riskgen.steps.report.page.catalogue import FACT
from riskgen.steps.report.page.image_sets import ImageSet, View, named, where
from riskgen.steps.report.page.real import Real

FILE = "conditions.parquet"
ABOUT = "Each picture is shown as it was before the change, which is not saved."


def moved_answers(real: Real, untouched: Path, retrained: Path) -> ImageSet:
    """Return each test image and condition under which only one of the two runs is right."""
    before, after = (pd.read_parquet(run / FILE) for run in (untouched, retrained))
    rows = before.assign(after=after["prediction"])[before["right"] != after["right"]]
    rows = rows.reset_index(drop=True)

    def describe(at: np.ndarray) -> pd.DataFrame:
        own = rows.iloc[at].reset_index(drop=True)
        later = named(own["after"], real.names)
        facts = {
            "Change, not shown": own["condition"],
            f"{real.name} says": named(own["prediction"], real.names),
            f"Retrained {real.name} says": later,
        }
        return real.with_ids(own["id"]).assign(
            name=own["id"],
            note="retrained: " + later,
            **{FACT + heading: values for heading, values in facts.items()},
        )

    return ImageSet(
        id=f"retrained/{real.name}",
        title=f"Retraining under changed conditions, {real.name}",
        kind=None,
        model=real.name,
        names=real.names,
        data=real.data,
        rows=rows[["label", "condition"]].assign(answer=rows["prediction"]),
        views={
            "fixed": View("Fixed under changed conditions", where(~rows["right"]), about=ABOUT),
            "broke": View("Broken under changed conditions", where(rows["right"]), about=ABOUT),
        },
        describe=describe,
    )

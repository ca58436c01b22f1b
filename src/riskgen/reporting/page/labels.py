"""What the page shows of doubtful labels and unlabelled images."""

import numpy as np
import pandas as pd

from riskgen.data.dataset import NO_LABEL, UNLABELLED, DatasetCard
from riskgen.reporting.page.catalogue import FACT
from riskgen.reporting.page.image_sets import Need, View, named, where

FIRST_UNLABELLED = 100
# What only a diagnosis records.
UNDIAGNOSED = {
    "suggested": NO_LABEL,
    "suspect": False,
    **dict.fromkeys(["confidence", "suspicion", "error_chance"], np.nan),
}


def label_views(rows: pd.DataFrame) -> dict[str, View]:
    suspicion, suspect = rows["suspicion"], rows["suspect"]
    ranked = where(rows["split"] == UNLABELLED, rows["error_chance"].fillna(-1))
    waiting = ranked[~rows["reviewed"].to_numpy(bool)[ranked]]
    doubt = "The most doubtful come first. Accept keeps the label that the image has."
    likely = "Those that the model most likely gets wrong come first."
    return {
        "suspect": View("Labels that look wrong", where(suspect, suspicion), Need.FIRST, doubt),
        "suspect-test": View(
            "Test labels that look wrong",
            where(suspect & (rows["split"] == "test"), suspicion),
            about=doubt,
        ),
        "first-unlabelled": View(
            "Unlabelled images to review first", waiting[:FIRST_UNLABELLED], Need.FIRST, likely
        ),
        "unlabelled": View("All unlabelled images", ranked, about=likely),
        "reviewed": View("Reviewed before this run", where(rows["reviewed"]), Need.SOON),
    }


def judges_view(rows: pd.DataFrame, data: DatasetCard) -> dict[str, pd.Series]:
    """Give the viewer's columns that depend on the judge's opinion of each image."""
    label, classes = rows["label"], [each.name for each in data.classes]
    suggested = rows["suggested"].where(rows["suggested"] < len(classes), NO_LABEL)
    guess = suggested.mask(suggested == NO_LABEL, rows["prediction"])
    suggestion = named(suggested, classes)
    doubted = (rows["suspect"] | (label == NO_LABEL)) & (suggestion != "")
    return {
        "proposed": label.mask(label == NO_LABEL, guess.where(guess.isin(data.labels), NO_LABEL)),
        "suggested": suggested,
        "note": ("judge: " + suggestion).where(doubted, ""),
        FACT + "The judge says": suggestion,
    }

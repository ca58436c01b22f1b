"""What the page shows of doubtful labels and unlabelled images."""

import numpy as np
import pandas as pd

from riskgen.data.dataset import NO_LABEL, UNLABELLED, DatasetCard
from riskgen.steps.report.page.catalogue import FACT
from riskgen.steps.report.page.image_sets import Need, View, named, where
from riskgen.steps.report.page.words import percent

FIRST_UNLABELLED = 100
# Below this, a label is not worth a place in the ranked list.
LEAST_SUSPICION = 0.02
# What only a diagnosis records.
UNDIAGNOSED = {
    "suggested": NO_LABEL,
    "suspect": False,
    "stranger": False,
    **dict.fromkeys(["confidence", "suspicion", "error_chance"], np.nan),
}


def expected_wrong(suspicion: pd.Series) -> str:
    """Say how many of the labels with these suspicions will turn out to be wrong."""
    if len(suspicion) == 1:
        return f"It is wrong with a probability of about {percent(min(suspicion.sum(), 0.99))}."
    if (count := round(suspicion.sum())) in (0, len(suspicion)):
        return f"Expect {'nearly all' if count else 'hardly any'} of them to be really wrong."
    return f"Expect about {count:,} of them to be really wrong."


def label_views(rows: pd.DataFrame) -> dict[str, View]:
    suspicion, suspect = rows["suspicion"], rows["suspect"]
    doubtful = ~suspect & ~rows["reviewed"] & (suspicion >= LEAST_SUSPICION)
    order = rows["error_chance"].fillna(-1)
    waiting = where(rows["error_chance"].notna(), order)
    doubt = "The most doubtful come first. Accept keeps the label that the image has."
    likely = "Those that the model most likely gets wrong come first."
    return {
        "suspect": View(
            "Labels that look wrong",
            where(suspect, suspicion),
            Need.FIRST,
            expected_wrong(suspicion[suspect]),
        ),
        "suspect-test": View(
            "Test labels that look wrong",
            where(suspect & (rows["split"] == "test"), suspicion),
            about=doubt,
        ),
        "doubtful": View(
            "Other labels, ranked by doubt",
            where(doubtful, suspicion),
            Need.SOON,
            f"{expected_wrong(suspicion[doubtful])} {doubt}",
        ),
        "first-unlabelled": View(
            "Unlabelled images to review first", waiting[:FIRST_UNLABELLED], Need.FIRST, likely
        ),
        "unlabelled": View(
            "All unlabelled images", where(rows["split"] == UNLABELLED, order), about=likely
        ),
        "strangers": View(
            "Unlabelled images that fit no class",
            where(rows["stranger"]),
            Need.FIRST,
            "They are not trained on. If one does show a class, give it that label.",
        ),
        "reviewed": View("Reviewed before this run", where(rows["reviewed"]), Need.SOON),
    }


def judges_view(rows: pd.DataFrame, data: DatasetCard) -> dict[str, pd.Series]:
    """Give the viewer's columns that depend on the judge's opinion of each image."""
    label, classes = rows["label"], [each.name for each in data.classes]
    suggested = rows["suggested"].where(rows["suggested"] < len(classes), NO_LABEL)
    guess = suggested.mask(suggested == NO_LABEL, rows["prediction"]).mask(
        rows["stranger"], NO_LABEL
    )
    suggestion = named(suggested, classes)
    doubted = (rows["suspicion"] >= LEAST_SUSPICION) & ~rows["reviewed"] & (suggested != label)
    doubted = (doubted | (label == NO_LABEL)) & (suggestion != "")
    return {
        "proposed": label.mask(label == NO_LABEL, guess.where(guess.isin(data.labels), NO_LABEL)),
        "suggested": suggested,
        "note": ("judge: " + suggestion).where(doubted, "").mask(rows["stranger"], "fits no class"),
        FACT + "The judge says": suggestion,
        FACT + "Its label is wrong": rows["suspicion"].map(_probability).astype(str),
    }


def _probability(share: float) -> str:
    return f"{percent(min(share, 0.999))} likely" if share >= LEAST_SUSPICION else ""

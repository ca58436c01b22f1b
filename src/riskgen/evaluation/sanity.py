"""Catches a model that is near chance or has its classes swapped, which would fool any study."""

import numpy as np
import pandas as pd

from riskgen.errors import UserError, some
from riskgen.evaluation.preprocessing import NEAR_CHANCE
from riskgen.models.cards import ClassifierCard

CONSISTENT, MIN_IMAGES = 0.6, 2
IF_MEANT = "If the study already describes your model rightly, set `check_preprocessing: false`."


def check_accuracy(records: pd.DataFrame, card: ClassifierCard, minimum: float | None) -> None:
    accuracy, chance = _accuracy_and_chance(records)
    floor = min(0.55, chance + NEAR_CHANCE * (1 - chance)) if minimum is None else minimum
    if accuracy >= floor:
        return
    cause = "Check its `weights`, `mean`, `std`, `size`, `resize` and `classes`."
    if card.trained_here:
        cause = "It was trained here: give it more images or `train.epochs`, or pretrained weights."
    raise UserError(
        f"{_about_accuracy(records, card)} {cause} If this is expected, set a lower `min_accuracy`."
    )


def check_class_order(records: pd.DataFrame, card: ClassifierCard) -> None:
    """Look for swapped classes, a few of which leave a model well above chance."""
    if swaps := swapped_classes(records["label"].to_numpy(), records["prediction"].to_numpy()):
        raise UserError(
            f"{_about_accuracy(records, card)} {about_swaps(swaps, card.class_names)} "
            f"List its outputs under `classes`. {IF_MEANT}"
        )


def _accuracy_and_chance(records: pd.DataFrame) -> tuple[float, float]:
    """Return the accuracy, averaged over classes, and that of guessing.

    Without that average, a model that always gives the commonest answer would pass.
    """
    labels = records["label"]
    return (labels == records["prediction"]).groupby(labels).mean().mean(), 1 / labels.nunique()


def _about_accuracy(records: pd.DataFrame, card: ClassifierCard) -> str:
    accuracy, chance = _accuracy_and_chance(records)
    return (
        f"Classifier '{card.name}' gets {accuracy:.0%} of {len(records)} clean images right, "
        f"averaged over classes (chance is {chance:.0%})."
    )


def about_swaps(swaps: dict[int, int], names: list[str]) -> str:
    pairs = [f"'{names[answer]}' for '{names[label]}'" for label, answer in swaps.items()]
    return f"The class order looks wrong: it answers {some(pairs)}."


def swapped_classes(labels: np.ndarray, answers: np.ndarray) -> dict[int, int]:
    """Return each displaced class's usual answer, if the order looks wrong.

    A model that is merely weak seldom gives one other answer for most of a class.
    """
    swaps, classes = {}, np.unique(labels).tolist()
    for label in classes:
        counts = np.bincount(answers[labels == label])
        if counts.argmax() != label and counts.max() >= max(MIN_IMAGES, CONSISTENT * counts.sum()):
            swaps[label] = int(counts.argmax())
    displaced = set(swaps) & set(swaps.values())
    many = len(swaps) >= 2 and 2 * len(set(swaps.values())) > len(classes)
    return swaps if len(displaced) >= 2 or many else {}


def accuracy_if_reordered(labels: np.ndarray, answers: np.ndarray, swaps: dict[int, int]) -> float:
    label_of = {answer: label for label, answer in swaps.items()}
    return float(np.mean([label_of.get(each, each) for each in answers.tolist()] == labels))

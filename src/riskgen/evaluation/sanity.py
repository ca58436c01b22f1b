"""Catches a wrong class order or normalisation, which would look like a perfect attack."""

from collections.abc import Callable

import numpy as np
import pandas as pd

from riskgen.errors import UserError, some
from riskgen.models.cards import ClassifierCard

# An accuracy within this share of the way from chance to perfect is "near chance".
NEAR_CHANCE = 0.1
# Another reading of the model must be this much more accurate to be named as the cause.
CLEARLY_BETTER = 0.15
MIN_IMAGES = 16


def check_accuracy(records: pd.DataFrame, card: ClassifierCard, minimum: float | None) -> None:
    labels, predictions = records["label"].to_numpy(), records["prediction"].to_numpy()
    accuracy, chance = float(np.mean(labels == predictions)), 1 / len(set(labels))
    hint = (
        None if minimum is not None or card.trained_here else _reordering(records, card, accuracy)
    )
    floor = min(0.55, chance + NEAR_CHANCE * (1 - chance)) if minimum is None else minimum
    if accuracy >= floor and not hint:
        return
    if card.trained_here:
        hint = "It was trained here: give it more images or `train.epochs`, or pretrained weights."
    raise UserError(
        f"Classifier '{card.name}' gets only {accuracy:.0%} of {len(labels)} clean images right "
        f"(chance is {chance:.0%}). "
        + (hint or "Check its `weights`, `mean`, `std`, `size` and the order of its `classes`.")
        + " If this is expected, lower its `min_accuracy`."
    )


def _reordering(records: pd.DataFrame, card: ClassifierCard, accuracy: float) -> str | None:
    if accuracy > 1 - CLEARLY_BETTER:
        return None
    from scipy.optimize import linear_sum_assignment

    confusion = pd.crosstab(records["label"], records["prediction"])
    rows, columns = linear_sum_assignment(confusion.to_numpy(), maximize=True)
    matched = confusion.to_numpy()[rows, columns].sum()
    # Any model can be matched on one image a class, so those are not evidence.
    if (
        len(records) < MIN_IMAGES
        or (matched - len(rows)) / len(records) < accuracy + CLEARLY_BETTER
    ):
        return None
    pairs = zip(confusion.index[rows], confusion.columns[columns], strict=True)
    names = card.class_names
    swaps = [
        f"'{names[answer]}' for '{names[label]}'" for label, answer in pairs if label != answer
    ]
    return (
        f"The class order looks wrong: it answers {some(swaps)}. Reordered, it would get "
        f"{matched / len(records):.0%} right. List its outputs in order under `classes`."
    )


def check_normalisation(
    name: str,
    accuracy_with: Callable[[list[float], list[float]], float],
    usual: list[tuple[list[float], list[float]]],
) -> None:
    """For a model that declares none, when the study gives none either."""
    plain = accuracy_with([0.0] * 3, [1.0] * 3)
    best, mean, std = max((accuracy_with(mean, std), mean, std) for mean, std in usual)
    if best > plain + CLEARLY_BETTER / 2:
        raise UserError(
            f"Classifier '{name}' has no `mean` and `std`, and gets {plain:.0%} of a sample right. "
            f"With mean: {mean} and std: {std} it gets {best:.0%}. Set those it was trained with."
        )

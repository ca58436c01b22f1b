"""Catches a wrong class order or normalisation, which would look like a perfect attack."""

from collections.abc import Callable

import pandas as pd

from riskgen.errors import UserError, some
from riskgen.models.cards import ClassifierCard

# An accuracy within this share of the way from chance to perfect is "near chance".
NEAR_CHANCE = 0.1
# Another normalisation must be this much more accurate to be named as the cause.
CLEARLY_BETTER = 0.075
CONSISTENT, MIN_IMAGES = 0.6, 2


def check_accuracy(records: pd.DataFrame, card: ClassifierCard, minimum: float | None) -> None:
    correct = records["label"] == records["prediction"]
    # By class, or a model that always gives the commonest answer would pass.
    accuracy, chance = (
        correct.groupby(records["label"]).mean().mean(),
        1 / records["label"].nunique(),
    )
    hint = None if minimum is not None or card.trained_here else _reordering(records, card)
    floor = min(0.55, chance + NEAR_CHANCE * (1 - chance)) if minimum is None else minimum
    if accuracy >= floor and not hint:
        return
    if card.trained_here:
        hint = "It was trained here: give it more images or `train.epochs`, or pretrained weights."
    raise UserError(
        f"Classifier '{card.name}' gets {accuracy:.0%} of {len(records)} clean images right, "
        f"averaged over classes (chance is {chance:.0%}). "
        + (hint or "Check its `weights`, `mean`, `std`, `size`, `resize` and `classes`.")
        + " If this is expected, set a lower `min_accuracy`."
    )


def _reordering(records: pd.DataFrame, card: ClassifierCard) -> str | None:
    """A model that is merely weak seldom gives one other answer for most of a class."""
    swaps = {}
    for label, answers in records.groupby("label")["prediction"]:
        answer = int(answers.mode()[0])
        consistent = (answers == answer).sum() >= max(MIN_IMAGES, CONSISTENT * len(answers))
        if consistent and answer != label:
            swaps[int(str(label))] = answer
    displaced = set(swaps) & set(swaps.values())
    if len(displaced) < 2 and (
        len(swaps) < 2 or 2 * len(set(swaps.values())) <= records["label"].nunique()
    ):
        return None
    names = card.class_names
    pairs = [f"'{names[answer]}' for '{names[label]}'" for label, answer in swaps.items()]
    return (
        f"The class order looks wrong: it answers {some(pairs)}. List its outputs under `classes`."
    )


def check_normalisation(
    name: str,
    accuracy_with: Callable[[list[float], list[float]], float],
    usual: list[tuple[list[float], list[float]]],
) -> None:
    """For a model that declares none, when the study gives none either."""
    plain = accuracy_with([0.0] * 3, [1.0] * 3)
    best, mean, std = max((accuracy_with(mean, std), mean, std) for mean, std in usual)
    if best > plain + CLEARLY_BETTER:
        raise UserError(
            f"Classifier '{name}' has no `mean` and `std`, and gets {plain:.0%} of a sample right. "
            f"With mean: {mean} and std: {std} it gets {best:.0%}. Set those it was trained with."
        )

"""Seeded, stratified splits, made only as far as a study needs them."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from riskgen.data.leaks import twins_on_one_side, without_copies
from riskgen.data.twins import twin_pairs
from riskgen.errors import UserError, some, suggest
from riskgen.runtime.seeds import derive_seed
from riskgen.study.datasets import DatasetSpec
from riskgen.study.jobs import Needs

# With fewer images in the median class, halving the folder would leave neither half useful.
MIN_PER_CLASS_TO_DIVIDE = 10


def divide(
    table: pd.DataFrame,
    thumbnails: np.ndarray,
    spec: DatasetSpec,
    needs: Needs,
    seed: int | None,
    notes: list[str],
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Give each image a split, order the table, and list the pairs of repeated pictures.

    With no seed, the given splits are final.
    """
    table, repeats = without_copies(_mark_unseen(table, spec), spec)
    # Ordered by pixels, so that file names and the order of a CSV's rows have no effect.
    table["luck"] = [derive_seed(seed, digest) for digest in table["digest"]]
    table = table.sort_values("luck", ignore_index=True)
    table["fitting"] = False
    given = table["split"].copy()
    if seed is not None:
        _complete(table, {str(k): v for k, v in spec.holdout.items()}, needs, notes)
    # The shipped backbones have seen the builtin splits as they are.
    if not spec.path.startswith("builtin:"):
        pairs = twin_pairs(thumbnails, table["thumbnail"].to_numpy())
        table, twins = twins_on_one_side(table, given, pairs)
        repeats = pd.concat([repeats, twins])
    if needs.training and needs.validation and not (table["split"] == "val").any():
        raise UserError(f"{spec.path}: no image is left for validation. Raise `holdout.val`.")
    if not table["fitting"].any():
        # A folder too small to divide has only test images, and then nothing is retrained.
        table["fitting"] = table["split"] == ("val" if "val" in set(table["split"]) else "test")
    table["rank"] = _position_in_class(table)
    table = table.sort_values(["rank", "luck"], ignore_index=True)
    for split, most in spec.limit.items():
        spare = table.index[table["split"] == split][most:]
        table.loc[spare, ["split", "fitting"]] = f"spare {split}", False
    return table.drop(columns=["luck", "rank"]), repeats


def _mark_unseen(table: pd.DataFrame, spec: DatasetSpec) -> pd.DataFrame:
    domains = [domain for domain in table["domain"].unique() if domain]
    for name in spec.train_domains or []:
        if name not in domains:
            raise UserError(f"{spec.path} has no domain '{name}'. {suggest(name, domains)}")
    if spec.train_domains:
        table.loc[~table["domain"].isin(spec.train_domains), "split"] = "unseen"
    return table


def _complete(
    table: pd.DataFrame, holdout: Mapping[str, float], needs: Needs, notes: list[str]
) -> None:
    given = set(table["split"]) - {"unseen"}
    if len(given) == 1:
        seen = table["split"] != "unseen"
        table.loc[seen, "split"] = "pool"
        enough = table[seen].groupby("label").size().median() >= MIN_PER_CLASS_TO_DIVIDE
        if needs.training:
            if enough and needs.unseen_validation and not (needs.trained_target or holdout):
                # The half that it would be with no training, so that adding some remakes no image.
                table["fitting"] = seen & (_position_in_class(table) > 0.5)
            shares = {"test": 0.2, "val": 0.2} | dict(holdout)
            _move(table, "pool", shares, rest="train")
        elif needs.fitting and enough:
            # Test first here too: a model trained by another study has not seen these images.
            test = holdout.get("test", 1 - holdout.get("val", 0.5))
            _move(table, "pool", {"test": test}, rest="val")
        else:
            _move(table, "pool", {}, rest="test")
        counts = table.loc[seen, "split"].value_counts().to_dict()
        notes.append(f"Divided by class: {some(f'{n} {split}' for split, n in counts.items())}.")
    elif "train" not in given and needs.training:
        _move(table, "val", {"val": holdout.get("val", 0.25)}, rest="train")
        notes.append("There is no training split, so its images were taken from val.")
    elif "test" not in given:
        test = holdout.get("test", 0.5 if needs.validation else 1.0)
        _move(table, "val", {"test": test}, rest="val")
        notes.append("There is no test split, so test images were taken from val.")
    elif "val" not in given and needs.validation:
        # A ready-made model has seen the training images and makes too few errors on them.
        source, share = ("test", 0.5) if needs.unseen_validation else ("train", 0.1)
        _move(table, source, {"val": holdout.get("val", share)}, rest=source)
        notes.append(f"There is no validation split, so its images were taken from {source}.")


def _move(table: pd.DataFrame, source: str, shares: Mapping[str, float], rest: str) -> None:
    if sum(shares.values()) > 1:
        raise UserError("The `holdout` shares add up to more than 1.")
    position = _position_in_class(table)[table["split"] == source]
    bins = np.searchsorted(np.cumsum(list(shares.values())), position)
    table.loc[position.index, "split"] = np.array([*shares, rest])[bins]


def _position_in_class(table: pd.DataFrame) -> "pd.Series[float]":
    """Between 0 and 1, evenly spaced within each split, domain and class."""
    groups = table.groupby(["split", "domain", "label"])["label"]
    return (groups.cumcount() + 0.5) / groups.transform("size")

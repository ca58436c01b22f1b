"""Seeded, stratified splits, made only as far as a study needs them."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from riskgen.data.groups import about_shared_groups, group_pairs, group_positions, unit_names
from riskgen.data.leaks import families, twins_on_one_side, without_copies
from riskgen.data.twins import NO_PAIRS, twin_pairs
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
    grouping: str,
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Give each image a split, order the table, and list the pairs of repeated pictures.

    With no seed, the given splits are final. `grouping` is the heading of the groups' column.
    """
    table, repeats = without_copies(_mark_unseen(table, spec), spec)
    # Ordered by pixels, so that file names and the order of a CSV's rows have no effect.
    table["shuffle_key"] = [derive_seed(seed, digest) for digest in table["digest"]]
    table = table.sort_values("shuffle_key", ignore_index=True)
    table["fitting"] = False
    given = table["split"].copy()
    # The shipped backbones have seen the builtin splits as they are.
    searched = not spec.path.startswith("builtin:")
    pairs = twin_pairs(thumbnails, table["thumbnail"].to_numpy()) if searched else NO_PAIRS
    # Twins of two patients join their groups: moving one later would tear its group.
    linked = families(np.concatenate([pairs, group_pairs(table)]), len(table))
    if table["group"].ne("").any():
        table["unit"] = linked
    if seed is not None:
        shares = {str(k): v for k, v in spec.holdout.items()}
        notes.append(_complete(table, shares, needs))
    if "unit" in table:
        notes += _about_groups(table, given, grouping, spec)
    table["unit"] = unit_names(table, linked)
    seen = table["unit"][given.isin(["train", "val"]) & (table["split"] != "test")]
    table["related"] = (table["split"] == "test") & table["unit"].isin(seen)
    if searched:
        table, twins = twins_on_one_side(table, given, pairs)
        repeats = pd.concat([repeats, twins])
    if needs.training and needs.validation and not (table["split"] == "val").any():
        raise UserError(f"{spec.path}: no image is left for validation. Raise `holdout.val`.")
    if not table["fitting"].any():
        # A folder too small to divide has only test images, and then nothing is retrained.
        table["fitting"] = table["split"] == ("val" if "val" in set(table["split"]) else "test")
    table["rank"] = _position_in_class(table)
    table = table.sort_values(["rank", "shuffle_key"], ignore_index=True)
    for split, most in spec.limit.items():
        spare = table.index[table["split"] == split][most:]
        table.loc[spare, ["split", "fitting"]] = f"spare {split}", False
    return table.drop(columns=["shuffle_key", "rank"]), repeats


def _mark_unseen(table: pd.DataFrame, spec: DatasetSpec) -> pd.DataFrame:
    domains = [domain for domain in table["domain"].unique() if domain]
    for name in spec.train_domains or []:
        if name not in domains:
            raise UserError(f"{spec.path} has no domain '{name}'. {suggest(name, domains)}")
    if spec.train_domains:
        table.loc[~table["domain"].isin(spec.train_domains), "split"] = "unseen"
    return table


def _complete(table: pd.DataFrame, holdout: Mapping[str, float], needs: Needs) -> str:
    """Make the splits that are lacking, and say how."""
    given = set(table["split"]) - {"unseen"}
    if len(given) == 1:
        seen = table["split"] != "unseen"
        table.loc[seen, "split"] = "pool"
        enough = table[seen].groupby("label").size().median() >= MIN_PER_CLASS_TO_DIVIDE
        if needs.training:
            if enough and needs.unseen_validation and not (needs.trained_target or holdout):
                # The half that it would be with no training, so that adding some remakes no image.
                table.loc[seen, "fitting"] = _positions(table[seen]) > 0.5
            shares = {"test": 0.2, "val": 0.2} | dict(holdout)
            how = _move(table, "pool", shares, rest="train")
        elif needs.fitting and enough:
            # Test first here too: a model trained by another study has not seen these images.
            test = holdout.get("test", 1 - holdout.get("val", 0.5))
            how = _move(table, "pool", {"test": test}, rest="val")
        else:
            how = _move(table, "pool", {}, rest="test")
        return f"The images came {'in one split' if any(given) else 'without splits'}. {how}"
    if "train" not in given and needs.training:
        how = _move(table, "val", {"val": holdout.get("val", 0.25)}, rest="train")
        return f"There is no training split, so its images were taken from val. {how}"
    if "test" not in given:
        test = holdout.get("test", 0.5 if needs.validation else 1.0)
        how = _move(table, "val", {"test": test}, rest="val")
        return f"There is no test split, so test images were taken from val. {how}"
    if "val" not in given and needs.validation:
        # A ready-made model has seen the training images and makes too few errors on them.
        source, share = ("test", 0.5) if needs.unseen_validation else ("train", 0.1)
        how = _move(table, source, {"val": holdout.get("val", share)}, rest=source)
        return f"There is no validation split, so its images were taken from {source}. {how}"
    return f"The given splits ({some(sorted(given))}) are used as they are."


def _move(table: pd.DataFrame, source: str, shares: Mapping[str, float], rest: str) -> str:
    if sum(shares.values()) > 1:
        raise UserError("The `holdout` shares add up to more than 1.")
    position = _positions(table[table["split"] == source])
    bins = np.searchsorted(np.cumsum(list(shares.values())), position)
    table.loc[position.index, "split"] = np.array([*shares, rest])[bins]
    meant = {**shares, rest: 1 - sum(shares.values())}
    parts = {split: share for split, share in meant.items() if share > 1e-9}
    if len(parts) == 1:
        return f"All of them are {next(iter(parts))} images."
    needed = parts.keys() & {"test", rest}
    if "unit" in table and (empty := needed - set(table.loc[position.index, "split"])):
        count = table.loc[position.index, "unit"].nunique()
        raise UserError(
            f"The images to divide belong to {count} groups, too few to make a {min(empty)} split "
            "of its own. Give each row a `split`, change `holdout`, or set `group_column: none`."
        )
    aims = some(f"{share:.0%} {split}" for split, share in parts.items())
    return f"They were divided at random within each class: {aims}."


def _about_groups(
    table: pd.DataFrame, given: "pd.Series[str]", grouping: str, spec: DatasetSpec
) -> list[str]:
    notes = about_shared_groups(table["group"], given)
    moved = table["split"].groupby(given).transform("nunique") > 1
    if moved.any():
        notes.append(
            f"Images with the same {grouping} stay in one split, so those shares are approximate."
            + ("" if spec.group_column else " `group_column: none` turns that off.")
        )
        counts = pd.crosstab(table["label"][moved], table["split"][moved])
        for split, lacking in (counts == 0).sum().items():
            if lacking:
                notes.append(f"{lacking} classes have too few groups to have {split} images.")
    return notes


def _positions(rows: pd.DataFrame) -> "pd.Series[float]":
    """Where each image of one split stands in the line that is cut into new splits."""
    if "unit" in rows and len(rows):
        return pd.Series(group_positions(rows), rows.index)
    return _position_in_class(rows)


def _position_in_class(table: pd.DataFrame) -> "pd.Series[float]":
    """Between 0 and 1, evenly spaced within each split, domain and class."""
    groups = table.groupby(["split", "domain", "label"])["label"]
    return (groups.cumcount() + 0.5) / groups.transform("size")

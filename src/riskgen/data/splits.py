"""Seeded, stratified splits, made only as far as a study needs them."""

from collections.abc import Mapping
from pathlib import PurePath

import numpy as np
import pandas as pd

from riskgen.data.dataset import SPARE
from riskgen.data.groups import about_shared_groups, allot, group_positions
from riskgen.data.indexing import Indexing, Needs
from riskgen.data.listing import SPLIT_NAMES
from riskgen.data.split_record import UNKNOWN, SplitRecord
from riskgen.errors import UserError, some, suggest
from riskgen.runtime.seeds import derive_seed, fingerprint
from riskgen.study.datasets import DatasetSpec

# With fewer images in the median class, halving the folder would leave neither half useful.
MIN_PER_CLASS_TO_DIVIDE = 10
# Up to this share of images with a twin, images are divided singly and their twins follow.
FEW_TWINS = 0.1
# A class with few units gives them to the splits in this order.
BY_NEED = ["test", "train", "val"]
AFRESH = "To divide them afresh, use another `study` name, and no weights from this one."


def shuffled(table: pd.DataFrame, seed: int | None) -> pd.DataFrame:
    """Order by pixels, so that file names and the order of a CSV's rows have no effect."""
    keys = np.array([derive_seed(seed, digest) for digest in table["digest"]], np.int64)
    return table.assign(shuffle_key=keys).sort_values("shuffle_key", ignore_index=True)


def check_unseen_images(splits: set[str], settings: Indexing, notes: list[str]) -> None:
    """Stop if a ready-made model would be tested on the images that it was trained on."""
    if not settings.needs.ready_made or settings.spec.new_to_model:
        return
    given = splits - {"unseen"}
    if given == {""}:
        given = {SPLIT_NAMES.get(PurePath(settings.spec.path).stem.lower(), "")}
    if given == {"train"}:
        raise UserError(
            f"{settings.spec.path} has only training images, and the model came with weights. It "
            "has probably seen them, so its accuracy on them would say nothing. Add images that it "
            "has not seen, as a test split. If it has seen none of these, set `new_to_model: true`."
        )
    if given == {""}:
        notes.append("If the model was trained on any of these images, its accuracy is too high.")
    elif "test" not in given:
        notes.append(
            "If the model was chosen by its validation images, its accuracy is a bit high."
        )


def asked_for(table: pd.DataFrame, settings: Indexing) -> str:
    """Sum up the settings by which a user chooses the splits."""
    return fingerprint(settings.seed, settings.spec.holdout, sorted(set(table["given"])))


def divide(
    table: pd.DataFrame, settings: Indexing, record: SplitRecord, grouping: str, notes: list[str]
) -> None:
    """Fill in `split` and `fitting`, from `given`, `unit` and the splits of earlier runs.

    An image that can have no split gets "". `grouping` is the heading of the groups' column.
    """
    shares = {str(k): v for k, v in settings.spec.holdout.items()}
    notes.append(_complete(table, shares, settings.needs))
    if len(record.images):
        notes += _follow(table, settings, record)
    table["fitting"] &= table["split"] != "test"
    if grouping:
        notes += about_shared_groups(table["group"], table["given"])
    if _is_grouped(table):
        notes += _about_groups(table, grouping, settings.spec)


def ordered(table: pd.DataFrame, settings: Indexing) -> pd.DataFrame:
    """Order the images so that every prefix of a split is stratified, and apply `limit`."""
    if (
        settings.needs.training
        and settings.needs.validation
        and not (table["split"] == "val").any()
    ):
        raise UserError(
            f"{settings.spec.path}: no image is left for validation. Raise `holdout.val`."
        )
    if not table["fitting"].any():
        # A folder too small to divide has only test images, and then nothing is retrained.
        table["fitting"] = table["split"] == ("val" if "val" in set(table["split"]) else "test")
    together = table["split"]
    if together[table["fitting"]].nunique() > 1:
        # They were one split in an earlier run. In the same order, they give the same samples.
        together = together.mask(table["fitting"], "fitting")
    table["rank"] = _position_in_class(table.assign(split=together))
    table = table.sort_values(["rank", "shuffle_key"], ignore_index=True)
    for split, most in settings.spec.limit.items():
        spare = table.index[table["split"] == split][most:]
        table.loc[spare, ["split", "fitting"]] = SPARE + split, False
    return table.drop(columns="rank")


def _follow(table: pd.DataFrame, settings: Indexing, record: SplitRecord) -> list[str]:
    """Put earlier images back where they were, and share out the new ones around them."""
    fresh = table["split"].copy()
    earlier = record.images.set_index("digest").reindex(table["digest"]).set_axis(table.index)
    barred = table["trained"] | record.has_trained_on_group(table)
    redrawn = record.asked not in ("", asked_for(table, settings))
    known = earlier["given"].eq(table["given"]) & (not redrawn)
    for given, rows in table.groupby("given"):
        own, before = rows.index, earlier["split"][rows.index]
        shares = fresh[own].value_counts().reindex([*BY_NEED, "unseen"]).dropna()
        possible = BY_NEED if len(shares) > 1 or given == "" else [given, *shares.index]
        kept = known[own] | (earlier["given"][own].eq(UNKNOWN) & before.isin(possible))
        lacking = set(shares.index) - set(before[kept])
        if "train" in set(before[kept]) and not settings.needs.validation:
            lacking.discard("val")
        if lacking and record.needs != settings.needs.model_dump_json():
            # The study now needs one more split. Test images are the last that it is taken from.
            kept &= before.eq("test") & bool((before[kept] != "test").any())
        if not kept.any() and not barred[own][fresh[own] == "test"].any():
            continue
        splits = before.where(kept, "")
        # A new member joins its unit, on the side that trains if the unit is on two.
        last = splits.map({name: at for at, name in enumerate(["test", "val", "train"])})
        joined = last.groupby(rows["unit"]).transform("max").map({0: "test", 1: "val", 2: "train"})
        splits = splits.mask(~kept & joined.notna() & ~(barred[own] & joined.eq("test")), joined)
        # The user's own test split may take a new image of a patient that was trained on.
        never = (barred if len(shares) > 1 else table["trained"])[own].to_numpy()
        aims = {str(split): count for split, count in shares.items()}
        table.loc[table["given"] == given, "split"] = allot(rows.assign(split=splits), aims, never)
    if _is_halved(table, settings):
        half = table["fitting"] if settings.needs.training else table["split"].ne("test")
        before = earlier["fitting"].where(known | earlier["given"].eq(UNKNOWN)).astype(float)
        half = before.groupby(table["unit"]).transform("first").fillna(half.astype(float))
        table["fitting"] = half.astype(bool) & table["split"].isin(["train", "val"])
    return _about_record(table, fresh, redrawn, settings)


def _is_halved(table: pd.DataFrame, settings: Indexing) -> bool:
    """Tell whether samples come from one half of a ready-made model's folder, trained on or not."""
    alone = len(set(table["given"]) - {"unseen"}) == 1
    needs = settings.needs
    return alone and needs.unseen_validation and not (needs.trained_target or settings.spec.holdout)


def _about_record(
    table: pd.DataFrame, fresh: "pd.Series[str]", redrawn: bool, settings: Indexing
) -> list[str]:
    if (fresh == "test").any() and not (table["split"] == "test").any():
        raise UserError(
            f"{settings.spec.path}: riskgen has trained on every image that could be tested. "
            f"{AFRESH}"
        )
    notes = []
    if not table["split"].equals(fresh):
        kept = "Images keep the split that they had in earlier runs of this study"
        if redrawn:
            kept = "No image that riskgen has trained on becomes a test image"
        notes.append(f"{kept}, so the shares may differ. {AFRESH}")
    if count := (table["split"] == "").sum():
        notes.append(
            f"{count} of your test images are left out, since riskgen has trained on them."
        )
    return notes


def mark_unseen(table: pd.DataFrame, spec: DatasetSpec) -> pd.DataFrame:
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
    rows = table.loc[position.index]
    if _is_grouped(rows) and rows["group"].eq("").all():
        whole = rows.groupby("label")["split"].nunique() == len(parts)
        if not whole.all():  # so few clips that some split would get none of a class
            aims = {split: parts[split] for split in BY_NEED if split in parts}
            rows["split"] = allot(rows.assign(split=""), aims, np.zeros(len(rows), bool))
            table.loc[rows.index, "split"] = rows["split"]
    if _is_grouped(rows) and (empty := needed - set(rows["split"])):
        count = rows["unit"].nunique()
        raise UserError(
            f"The images to divide belong to {count} groups, too few to make a {min(empty)} split "
            "of its own. Give each row a `split`, change `holdout`, or set `group_column: none`."
        )
    said = some(f"{share:.0%} {split}" for split, share in parts.items())
    return f"They were divided at random within each class: {said}."


def _is_grouped(rows: pd.DataFrame) -> bool:
    with_others = rows["unit"].duplicated(keep=False)
    return bool(rows["group"].ne("").any() or with_others.mean() > FEW_TWINS)


def _about_groups(table: pd.DataFrame, grouping: str, spec: DatasetSpec) -> list[str]:
    notes = []
    moved = table["split"].groupby(table["given"]).transform("nunique") > 1
    if moved.any():
        who = f"Images with the same {grouping}" if grouping else "Related images"
        notes.append(
            f"{who} stay in one split, so those shares are approximate."
            + (
                " `group_column: none` turns that off."
                if grouping and not spec.group_column
                else ""
            )
        )
        counts = pd.crosstab(table["label"][moved], table["split"][moved])
        for split, lacking in (counts == 0).sum().items():
            if lacking:
                notes.append(f"{lacking} classes have too few groups to have {split} images.")
    return notes


def _positions(rows: pd.DataFrame) -> "pd.Series[float]":
    """Return where each image of one split stands in the line that is cut into new splits."""
    if _is_grouped(rows):
        return pd.Series(group_positions(rows), rows.index)
    return _position_in_class(rows).groupby(rows["unit"]).transform("first")


def _position_in_class(table: pd.DataFrame) -> "pd.Series[float]":
    """Give each image a number from 0 to 1, evenly spaced within its split, domain and class."""
    groups = table.groupby(["split", "domain", "label"])["label"]
    return (groups.cumcount() + 0.5) / groups.transform("size")

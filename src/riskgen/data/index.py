"""Turns any layout into one table, with each image decoded once and identified by its pixels."""

import hashlib
import re
import zlib
from collections import Counter
from collections.abc import Callable, Container, Iterable, Iterator
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd

from riskgen.data import thumbnails
from riskgen.data.dataset import (
    NO_LABEL,
    OUTSIDE_FOLDER,
    TABLE_FILE,
    UNLABELLED,
    UNLABELLED_FILE,
    Category,
    Dataset,
    DatasetCard,
)
from riskgen.data.images import decode, save_png
from riskgen.data.indexing import Indexing
from riskgen.data.layouts import list_dataset
from riskgen.data.leaks import TWINS_FILE as TWINS_FILE
from riskgen.data.leaks import (
    about_pairs,
    leaking,
    pairs_of_units,
    related_test_images,
    without_copies,
)
from riskgen.data.left_out import record_left_out
from riskgen.data.listing import Entry, Listing, is_excluded
from riskgen.data.reading import Reader, content_of
from riskgen.data.reviews import about_reviews, with_reviews
from riskgen.data.split_record import SplitRecord
from riskgen.data.splits import (
    MIN_PER_CLASS_TO_DIVIDE,
    asked_for,
    check_unseen_images,
    divide,
    mark_unseen,
    ordered,
    shuffled,
)
from riskgen.data.spreadsheet import without_formulas
from riskgen.data.units import Links, find_links, unit_names
from riskgen.data.unlabelled import new_pictures, unlabelled_entries, unrelated
from riskgen.data.verdicts import AS_IT_IS
from riskgen.errors import UserError, some
from riskgen.study.datasets import DatasetSpec

MAX_IMAGES = 20_000_000
LEAST_SIDE = 6  # SSIM's window needs this many
OUTSIDE_IMAGES, OUTSIDE_SIDE = 250, 448
WORKING_COLUMNS = ["shuffle_key", "given", "seen", "trained"]


def build_index(
    settings: Indexing,
    folder: Path,
    threads: int,
    name: str = "",
    sample: int | None = None,
    embed: Callable[[Dataset], np.ndarray] | None = None,
) -> None:
    """Read a dataset, divide it, and write its table and card into `folder`.

    With `sample`, only about that many images are read. `embed` gives the judge's features.
    """
    path, spec = settings.source, settings.spec
    listing = list_dataset(path, spec)
    labels = listing.labels(spec.categories)
    prompts = {listing.find(name): prompt for name, prompt in spec.prompts.items()}
    folder.mkdir(parents=True)
    label_of = {listing.keys[label]: label for label in labels}
    listed: Counter[tuple[str, ...]] = Counter()
    others: Counter[tuple[str, ...]] = Counter()
    quota = max(MIN_PER_CLASS_TO_DIVIDE, sample // len(labels)) if sample else MAX_IMAGES
    notes = list(listing.notes)
    with (folder / "images.bin").open("wb") as pack, (folder / thumbnails.FILE).open("wb") as small:
        reader = Reader(pack, small, threads, spec.bits, notes)
        entries = _chosen(
            _mixed(listing) if sample else listing.entries(), label_of, spec, quota, listed
        )
        table = reader.table(entries, label_of, "images")
        unreadable = len(reader.unreadable)
        entries = unlabelled_entries(settings.unlabelled, listing.left_out)
        entries = _chosen(entries, [""], spec, sample or MAX_IMAGES, others)
        unlabelled = reader.table(entries, {"": NO_LABEL}, "unlabelled images").assign(
            fitting=False
        )
    notes += record_left_out(listing.left_out, reader.unreadable, folder, name)
    _check_classes(table, labels, listing, path)
    if (side := table[["height", "width"]].min(axis=1).median()) < LEAST_SIDE:
        raise UserError(
            f"{path}: most images have a side of {side:.0f} px. The least is {LEAST_SIDE}."
        )
    if spec.categories and not sample:
        _save_outsiders(
            listing, set(label_of), int(table["white"].iloc[0]), folder / OUTSIDE_FOLDER
        )
    table = mark_unseen(table, spec)
    check_unseen_images(set(table["split"]), settings, notes)
    unread = max(0, others.total() - sample) if sample else 0
    unlabelled, known = new_pictures(unlabelled, table)
    settled = [sha256 for sha256, label in settings.reviews.items() if label != AS_IT_IS]
    table, copies = without_copies(table, spec, settled)
    _check_classes(table, labels, listing, path, " that are not also in another class")
    table = shuffled(table, None if listing.fixed_splits else settings.seed)
    unlabelled = shuffled(unlabelled, settings.seed)
    sizes = table[["height", "width"]]
    card = DatasetCard(
        classes=[
            Category(key=key, name=listing.name(key), prompt=prompts.get(key, listing.name(key)))
            for key in listing.keys
        ],
        labels=labels,
        size=tuple(sizes.iloc[0]) if len(sizes.drop_duplicates()) == 1 else None,
        short_side=int(sizes.min(axis=1).median()),
        listed=listed.total() - unreadable,
        counts=table["split"].value_counts().to_dict(),
        notes=[],
        grouping=listing.grouping,
        sha256="",
    )

    rows = pd.concat([table, unlabelled], ignore_index=True).assign(fitting=False)
    rows["file"] = rows["file"].fillna(str(folder / "images.bin"))
    features = embed(Dataset(rows, card)) if embed else None
    small_copies = thumbnails.real_thumbnails(folder)
    links = find_links(rows, listing.keys, small_copies, features, spec, threads, notes)
    table, unlabelled, pairs = _divided(table, unlabelled, links, settings, listing, notes)
    splits = dict(zip(table["id"], table["split"], strict=True))
    pairs = pd.concat([copies, known, pairs], ignore_index=True)
    pairs["split"] = pairs["file"].map(splits).fillna(pairs["split"])  # copies came before those
    notes += about_pairs(pairs, table, name)
    _write_pairs(pairs, listing, folder)

    table, unlabelled = (
        with_reviews(each.drop(columns=WORKING_COLUMNS), settings.reviews, listing, labels)
        for each in (table, unlabelled)
    )
    card.notes = notes + about_reviews(table, unlabelled)
    card.counts = {str(k): count for k, count in table["split"].value_counts().items()}
    card.unlabelled = unread + int((unlabelled["split"] == UNLABELLED).sum())
    identity = pd.util.hash_pandas_object(table[["digest", "label", "split"]], index=False)
    card.sha256 = hashlib.sha256(identity.to_numpy().tobytes()).hexdigest()
    table.to_parquet(folder / TABLE_FILE)
    unlabelled[table.columns].to_parquet(folder / UNLABELLED_FILE)
    (folder / "card.json").write_text(card.model_dump_json(indent=1), encoding="utf-8")


def _divided(
    table: pd.DataFrame,
    unlabelled: pd.DataFrame,
    links: Links,
    settings: Indexing,
    listing: Listing,
    notes: list[str],
) -> tuple[pd.DataFrame, pd.DataFrame, pd.DataFrame]:
    """Give each image its unit and split, record those, and leave out what would leak."""
    file = Path(settings.record) if settings.record and not listing.fixed_splits else None
    record = SplitRecord.read(file)
    table = table.assign(unit=unit_names(table, links.labelled), given=table["split"])
    table = table.assign(fitting=False, trained=record.has_trained_on(table))
    if not listing.fixed_splits:
        divide(table, settings, record, listing.grouping, notes)
    refused = table["split"] == ""
    table.loc[refused, "split"] = table["given"]
    table["related"] = related_test_images(table)
    out = refused | leaking(table, notes)
    unlabelled, others = unrelated(unlabelled, table, links)
    unlabelled = unlabelled.assign(related=False, given=UNLABELLED, seen=False)
    unlabelled["trained"] = settings.needs.training
    pairs = pd.concat([pairs_of_units(table, links.labelled, out.to_numpy()), others])
    kept = ordered(table[~out], settings)
    if file:
        used = kept["digest"][kept["split"].isin(["train", "val"])]
        table["trained"] = table["digest"].isin(used) & settings.needs.training
        table["fitting"] |= table["digest"].isin(kept["digest"][kept["fitting"]])
        # An unlabelled image that was trained on may get a label later.
        rows = pd.concat([table[~refused], unlabelled[unlabelled["trained"]]])
        record.updated(rows, asked_for(table, settings), settings.needs.model_dump_json()).write(
            file
        )
    return kept, unlabelled, pairs


def _check_classes(
    table: pd.DataFrame, labels: list[int], listing: Listing, path: Path, which: str = ""
) -> None:
    if empty := sorted(set(labels) - set(table["label"])):
        raise UserError(
            f"{path}: no images of class {some(repr(listing.keys[label]) for label in empty)}"
            f"{which}. Add some, remove the class, or list the others under `categories`."
        )


def _write_pairs(pairs: pd.DataFrame, listing: Listing, folder: Path) -> None:
    """Write the pairs of twins to a CSV file.

    Those with two labels come first, since one of the labels may be wrong.
    """
    agree = (pairs["label"] == pairs["twin_label"]) | (pairs["twin_label"] == NO_LABEL)
    pairs = pairs.loc[agree.sort_values(kind="stable").index]
    keys = np.array([*listing.keys, ""])
    pairs = pairs.assign(**{k: keys[pairs[k].to_numpy(int)] for k in ("label", "twin_label")})
    without_formulas(pairs).to_csv(folder / TWINS_FILE, index=False)


def _mixed(listing: Listing) -> Iterable[Entry]:
    """Shuffle files, so that a sample of a class is not all from its first clip."""
    first = next(iter(listing.entries()), None)
    if listing.grouping or not (first and isinstance(first.content, Path)):
        return listing.entries()
    return sorted(listing.entries(), key=lambda entry: zlib.crc32(ascii(entry.id).encode()))


def _save_outsiders(listing: Listing, chosen: set[str], white: int, folder: Path) -> None:
    """Save a few images of the classes that the study leaves out, to measure its judge on."""
    outside = len(listing.present or listing.keys) - len(chosen)
    counts: Counter[str] = Counter()
    for entry in listing.entries() if outside else ():
        if counts.total() == OUTSIDE_IMAGES:
            break
        if (
            entry.key not in chosen
            and entry.split != "train"
            and counts[entry.key] * outside < OUTSIDE_IMAGES
        ):
            with suppress(UserError):  # the study does not depend on these files
                (image := decode(*content_of(entry), white)).thumbnail((OUTSIDE_SIDE, OUTSIDE_SIDE))
                save_png(np.asarray(image), folder / f"{counts.total()}.png")
                counts[entry.key] += 1


def _chosen(
    entries: Iterable[Entry],
    keys: Container[str],
    spec: DatasetSpec,
    quota: int,
    listed: Counter[tuple[str, ...]],
) -> Iterator[Entry]:
    """Yield the first `quota` entries of each class in each split and domain.

    `listed` counts them all.
    """
    for number, entry in enumerate(entries):
        if number == MAX_IMAGES:
            raise UserError(f"{spec.path} has over {MAX_IMAGES:,} images, which is the limit.")
        if re.search(r"[\ud800-\udfff]", entry.id):
            shown = entry.id.encode(errors="replace").decode()
            raise UserError(f"{spec.path}: the name of {shown} is not UTF-8. Rename it.")
        if entry.key in keys and not is_excluded(entry.id, spec.exclude):
            listed[group := (entry.key, entry.split, entry.domain)] += 1
            if listed[group] <= quota:
                yield entry

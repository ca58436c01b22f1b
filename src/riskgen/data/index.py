"""From any layout to one table, with every image decoded once and identified by its pixels."""

import hashlib
import re
from collections import Counter
from collections.abc import Container, Iterable, Iterator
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
    DatasetCard,
)
from riskgen.data.images import decode, save_png
from riskgen.data.layouts import list_dataset
from riskgen.data.left_out import record_left_out
from riskgen.data.listing import Entry, Listing, is_excluded
from riskgen.data.reading import Reader, content_of
from riskgen.data.reviews import about_reviews, with_reviews
from riskgen.data.splits import MIN_PER_CLASS_TO_DIVIDE, divide
from riskgen.data.spreadsheet import without_formulas
from riskgen.data.unlabelled import new_pictures, unlabelled_entries
from riskgen.errors import UserError, some
from riskgen.study.datasets import DatasetSpec
from riskgen.study.jobs import Index

MAX_IMAGES = 20_000_000
TWINS_FILE = "twins.csv"
LEAST_SIDE = 6  # SSIM's window needs this many
OUTSIDE_IMAGES, OUTSIDE_SIDE = 250, 448


def build_index(
    job: Index, folder: Path, threads: int, name: str = "", sample: int | None = None
) -> None:
    """With `sample`, only about that many images are read."""
    path, spec = job.source, job.spec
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
        entries = _chosen(listing.entries(), label_of, spec, quota, listed)
        table = reader.table(entries, label_of, "images")
        unreadable = len(reader.unreadable)
        entries = unlabelled_entries(job.unlabelled, listing.left_out)
        entries = _chosen(entries, [""], spec, sample or MAX_IMAGES, others)
        unlabelled = reader.table(entries, {"": NO_LABEL}, "unlabelled images").assign(
            fitting=False
        )
    notes += record_left_out(listing.left_out, reader.unreadable, folder, name)
    if empty := sorted(set(labels) - set(table["label"])):
        raise UserError(
            f"{path}: no images of class {some(repr(listing.keys[label]) for label in empty)}. "
            "Add some, remove the class, or list the others under `categories`."
        )

    if (side := table[["height", "width"]].min(axis=1).median()) < LEAST_SIDE:
        raise UserError(
            f"{path}: most images have a side of {side:.0f} px. The least is {LEAST_SIDE}."
        )
    if spec.categories and not sample:
        _save_outsiders(
            listing, set(label_of), int(table["white"].iloc[0]), folder / OUTSIDE_FOLDER
        )
    seed, small_copies = (
        None if listing.fixed_splits else job.seed,
        thumbnails.real_thumbnails(folder),
    )
    table, repeats = divide(table, small_copies, spec, job.needs, seed, notes, listing.grouping)
    if len(repeats):
        notes.append(_about_repeats(repeats, name))
    unread = max(0, others.total() - sample) if sample else 0
    unlabelled, known = new_pictures(unlabelled, table, small_copies, job.seed)
    unlabelled = unlabelled.assign(unit=unlabelled["digest"], related=False)
    if len(known):
        notes.append(
            f"Unlabelled images that repeat another: {len(known)}. They are left "
            f"out; work/data/{name}/{TWINS_FILE} lists them."
        )
    without_formulas(pd.concat([repeats, known])).to_csv(folder / TWINS_FILE, index=False)
    table, unlabelled = (
        with_reviews(each, job.reviews, listing, labels) for each in (table, unlabelled)
    )
    notes += about_reviews(table, unlabelled)
    sizes = table[["height", "width"]]
    identity = pd.util.hash_pandas_object(table[["digest", "label", "split"]], index=False)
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
        notes=notes,
        grouping=listing.grouping,
        sha256=hashlib.sha256(identity.to_numpy().tobytes()).hexdigest(),
        unlabelled=unread + int((unlabelled["split"] == UNLABELLED).sum()),
    )
    table.to_parquet(folder / TABLE_FILE)
    unlabelled[table.columns].to_parquet(folder / UNLABELLED_FILE)
    (folder / "card.json").write_text(card.model_dump_json(indent=1), encoding="utf-8")


def _save_outsiders(listing: Listing, chosen: set[str], white: int, folder: Path) -> None:
    """A few images of the classes that the study leaves out, to measure its judge on."""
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


def _about_repeats(repeats: pd.DataFrame, name: str) -> str:
    across = (repeats["split"] != repeats["twin_split"]).sum()
    leaked = (
        f" {across} of them lay across your splits. riskgen trains on no twin of a test image, but "
        "a model that did will look better than it is."
    )
    return (
        f"Pairs of images that repeat each other: {len(repeats)}. work/data/{name}/{TWINS_FILE} "
        f"lists them and says which were left out.{leaked if across else ''}"
    )


def _chosen(
    entries: Iterable[Entry],
    keys: Container[str],
    spec: DatasetSpec,
    quota: int,
    listed: Counter[tuple[str, ...]],
) -> Iterator[Entry]:
    """The first `quota` of each class in each split and domain. `listed` counts them all."""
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

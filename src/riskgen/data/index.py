"""From any layout to one table, with every image decoded once and identified by its pixels."""

import hashlib
import itertools
import re
from collections import Counter
from collections.abc import Container, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from fnmatch import fnmatchcase
from pathlib import Path
from typing import BinaryIO

import numpy as np
import pandas as pd
from PIL import Image

from riskgen.data import thumbnails
from riskgen.data.dataset import OUTSIDE_FOLDER, Category, DatasetCard, read_bytes
from riskgen.data.images import decode, save_png
from riskgen.data.layouts import list_dataset
from riskgen.data.listing import Entry, Listing
from riskgen.data.splits import MIN_PER_CLASS_TO_DIVIDE, divide
from riskgen.data.spreadsheet import without_formulas
from riskgen.errors import UserError, some
from riskgen.study.datasets import DatasetSpec
from riskgen.study.jobs import Index

MAX_IMAGES = 20_000_000
TWINS_FILE = "twins.csv"
LEAST_SIDE = 6  # SSIM's window needs this many
OUTSIDE_IMAGES, OUTSIDE_SIDE = 250, 448
CHUNK = 256
COLUMNS = [
    *("id", "label", "split", "domain", "digest", "height", "width"),
    *("file", "offset", "length", "thumbnail"),
]


def build_index(job: Index, folder: Path, threads: int, name: str = "") -> None:
    path, spec = job.source, job.spec
    listing = list_dataset(path, spec)
    labels = listing.labels(spec.categories)
    prompts = {listing.find(name): prompt for name, prompt in spec.prompts.items()}
    folder.mkdir(parents=True)
    label_of = {listing.keys[label]: label for label in labels}
    listed: Counter[tuple[str, ...]] = Counter()
    quota = max(MIN_PER_CLASS_TO_DIVIDE, job.sample // len(labels)) if job.sample else MAX_IMAGES
    with (folder / "images.bin").open("wb") as pack, (folder / thumbnails.FILE).open("wb") as small:
        entries = _chosen(listing.entries(), label_of, spec, quota, listed)
        parts = list(_inspected(entries, label_of, pack, small, threads))
    table = pd.concat(parts, ignore_index=True) if parts else pd.DataFrame(columns=COLUMNS)
    if empty := sorted(set(labels) - set(table["label"])):
        raise UserError(
            f"{path}: no images of class {some(repr(listing.keys[label]) for label in empty)}. "
            "Add some, remove the class, or list the others under `categories`."
        )

    if (side := table[["height", "width"]].min(axis=1).median()) < LEAST_SIDE:
        raise UserError(
            f"{path}: most images have a side of {side:.0f} px. The least is {LEAST_SIDE}."
        )
    if spec.categories and not job.sample:
        _save_outsiders(listing, set(label_of), folder / OUTSIDE_FOLDER)
    notes: list[str] = []
    seed, small_copies = (
        None if listing.fixed_splits else job.seed,
        thumbnails.real_thumbnails(folder),
    )
    table, repeats = divide(table, small_copies, spec, job.needs, seed, notes)
    without_formulas(repeats).to_csv(folder / TWINS_FILE, index=False)
    if len(repeats):
        notes.append(_about_repeats(repeats, name))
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
        listed=listed.total(),
        counts=table["split"].value_counts().to_dict(),
        notes=notes,
        sha256=hashlib.sha256(identity.to_numpy().tobytes()).hexdigest(),
    )
    table.to_parquet(folder / "index.parquet")
    (folder / "card.json").write_text(card.model_dump_json(indent=1), encoding="utf-8")


def _save_outsiders(listing: Listing, chosen: set[str], folder: Path) -> None:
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
                (image := _decoded(entry)).thumbnail((OUTSIDE_SIDE, OUTSIDE_SIDE))
                save_png(np.asarray(image), folder / f"{counts.total()}.png")
                counts[entry.key] += 1


def _about_repeats(repeats: pd.DataFrame, name: str) -> str:
    across = (repeats["split"] != repeats["twin_split"]).sum()
    leaked = (
        f" {across} of them lay across your splits. riskgen trains on no twin of a test image, but "
        "a model that did will look better than it is."
    )
    return (
        f"{len(repeats)} pairs of images repeat each other; work/data/{name}/{TWINS_FILE} lists "
        f"them and says which were left out.{leaked if across else ''}"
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
        excluded = any(entry.id == each or fnmatchcase(entry.id, each) for each in spec.exclude)
        if entry.key in keys and not excluded:
            listed[group := (entry.key, entry.split, entry.domain)] += 1
            if listed[group] <= quota:
                yield entry


def _inspected(
    entries: Iterator[Entry],
    label_of: dict[str, int],
    pack: BinaryIO,
    small: BinaryIO,
    threads: int,
) -> Iterator[pd.DataFrame]:
    with ThreadPoolExecutor(threads) as pool:
        while chunk := list(itertools.islice(entries, CHUNK)):
            rows = []
            facts = (pool.map if threads > 1 else map)(_inspect, chunk)
            for entry, (*fact, thumbnail) in zip(chunk, facts, strict=True):
                if isinstance(entry.content, Path):
                    place: tuple[str | None, int, int] = (str(entry.content), 0, -1)
                else:
                    place = (None, pack.tell(), pack.write(entry.content))
                label, number = label_of[entry.key], small.tell() // thumbnails.VALUES
                small.write(thumbnail)
                rows.append((entry.id, label, entry.split, entry.domain, *fact, *place, number))
            yield pd.DataFrame(rows, columns=COLUMNS).astype({"file": "str"})


def _decoded(entry: Entry) -> Image.Image:
    if isinstance(entry.content, Path):
        return decode(read_bytes(str(entry.content)), str(entry.content))
    return decode(entry.content, entry.id)


def _inspect(entry: Entry) -> tuple[str, int, int, bytes]:
    try:
        image = _decoded(entry)
    except UserError as error:
        raise UserError(f"{error} Replace it, or list '{entry.id}' under `exclude`.") from None
    digest = hashlib.sha256(f"{image.size}".encode() + image.tobytes()).hexdigest()
    return digest[:16], image.height, image.width, thumbnails.thumbnail(image).tobytes()

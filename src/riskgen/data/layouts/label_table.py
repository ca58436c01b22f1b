"""Tables of files and labels: one for a dataset, or one for each split."""

import re
from collections import Counter, defaultdict
from dataclasses import replace
from pathlib import Path

from riskgen.data.layouts.folders import class_folders
from riskgen.data.layouts.headings import plain
from riskgen.data.layouts.table_columns import ROBOFLOW, NoLabelsError
from riskgen.data.layouts.table_rows import NoImagesError, Table, read_groups, read_table
from riskgen.data.layouts.tags import check_one_label_each
from riskgen.data.left_out import stop_if_many
from riskgen.data.listing import (
    MISSING_FILE,
    NO_LABEL_GIVEN,
    SPLIT_NAMES,
    Entry,
    Listing,
    first_existing,
    folded,
    images_below,
    is_litter,
    plain_label,
    split_named_in,
    subfolders,
)
from riskgen.errors import UserError, some
from riskgen.study.datasets import DatasetSpec

SUFFIXES = (".csv", ".tsv", ".txt", ".xlsx", ".json", ".jsonl")
NAMES = ("labels.csv", "metadata.csv")
RARER_NAMES = (ROBOFLOW, "labels.xlsx", "metadata.jsonl")
MOST_SINGLE_CLASSES = 10


def label_table(path: Path, spec: DatasetSpec) -> Listing | None:
    file = first_existing(path, *NAMES) if path.is_dir() else path
    if file and file.suffix.lower() not in SUFFIXES:
        return None
    files = {file: ""} if file else _tables_in(path)
    if not files:
        return None
    root = path if path.is_dir() else path.parent
    beside_folders = path.is_dir() and _has_class_folders(path)
    try:
        tables, notes = _labelled(files, root, spec)
    except (NoLabelsError, NoImagesError):
        # Any other fault is in a table that may say more than the folders, so it stops the study.
        if not beside_folders or spec.label_column:
            raise
        return _folders_with_groups(list(files), path, spec)
    # Class folders stand, unless the tables plainly say more than they do.
    if file or not beside_folders or spec.label_column or any(map(_says_more_than_folders, tables)):
        return _listing(tables, [] if file else notes, spec)
    return _folders_with_groups(list(files), path, spec)


def _folders_with_groups(files: list[Path], root: Path, spec: DatasetSpec) -> Listing | None:
    """Take the labels from the class folders, and any groups from the tables beside them."""
    if not (folders := class_folders(root, spec)):
        return None
    found = [read_groups(file, split_named_in(file.stem), spec) for file in files]
    groups = {image: group for _, own in found for image, group in own.items()}
    note = f"The labels come from the folders, not from {some(f.relative_to(root) for f in files)}."
    listing = replace(folders, watched=[*folders.watched, *files], notes=[note])
    if not groups:
        return listing
    entries = [each._replace(group=groups.get(each.content, "")) for each in folders.entries()]
    entries, grouping = _grouped(entries, next(heading for heading, own in found if own), spec)
    return replace(listing, entries=lambda: entries, grouping=grouping)


def _tables_in(root: Path) -> dict[Path, str]:
    """Find the label tables, each with the split that its name or its folder's says."""
    if file := first_existing(root, *RARER_NAMES):
        return {file: ""}
    for parent in (root, root / "data"):
        folders = subfolders(parent) if parent.is_dir() else []
        found = {
            file: split
            for folder in folders
            if (split := split_named_in(folder.name))
            and (file := first_existing(folder, *NAMES, *RARER_NAMES))
        }
        if found:
            return found
    files = sorted(file for suffix in (".csv", ".xlsx") for file in root.glob(f"*{suffix}"))
    names = {file: re.sub(r"labels?$", "", plain(file.stem)) for file in files}
    return {
        file: SPLIT_NAMES[name]
        for file, name in names.items()
        if name in SPLIT_NAMES and not is_litter(file.name)
    }


def _labelled(
    files: dict[Path, str], root: Path, spec: DatasetSpec
) -> tuple[list[Table], list[str]]:
    """Return the tables that have labels, and notes.

    A competition keeps its test labels to itself.
    """
    tables: list[Table] = []
    notes = []
    for file, split in sorted(files.items(), key=lambda each: each[1] == "test"):
        hidden = split == "test" and tables
        try:
            table = read_table(file, root, split, spec)
        except NoLabelsError:
            if not hidden:
                raise
        else:
            keys = {entry.key for entry in table.entries}
            placeholder = keys == {"-1"} and all(e.key != "-1" for t in tables for e in t.entries)
            other_column = hidden and _label_heading(table) != _label_heading(tables[0])
            if not (hidden and (placeholder or (other_column and table.columns.guessed))):
                tables.append(table)
                continue
        notes.append(f"{file.relative_to(root)} has no labels, so its images are not used.")
    owners = {file.parent for file in files} - {root}
    for folder in subfolders(next(iter(owners)).parent) if owners else []:
        if folder not in owners and any(images_below(folder)):
            notes.append(f"{folder.name}/ has no table, so its images are not used.")
    read = some(table.file.relative_to(root) for table in tables)
    return tables, [f"The labels come from {read}.", *notes]


def _label_heading(table: Table) -> str:
    at = table.columns.places.get("label")
    return "" if at is None or not table.columns.header else table.columns.header[at]


def _has_class_folders(root: Path) -> bool:
    splits = [folder for folder in subfolders(root) if split_named_in(folder.name)]
    return any(
        sum(not split_named_in(each.name) for each in subfolders(parent)) > 1
        for parent in (root, *splits)
    )


def _says_more_than_folders(table: Table) -> bool:
    folders = [(Path(entry.id).parent, entry.key) for entry in table.entries]
    agree = len(set(folders)) == len(dict(folders)) == len({key for _, key in folders})
    return not table.columns.guessed and ("group" in table.columns.places or not agree)


def _listing(tables: list[Table], notes: list[str], spec: DatasetSpec) -> Listing:
    subject = some(table.file for table in tables)
    entries = [entry for table in tables for entry in table.entries]
    missing = [each for table in tables for each in table.missing]
    spellings = Counter([entry.key for entry in entries] + [each.key for each in missing])
    stop_if_many(missing, spellings)
    if not entries:
        raise UserError(f"{subject}: no image has a label.")
    if not any(table.classes for table in tables):
        check_one_label_each({entry.key: entry.id for entry in reversed(entries)}, subject)
    # "Cat" and "cat" are one class, under its commonest spelling.
    keys = {folded(key): key for key, _ in sorted(spellings.items(), key=lambda each: each[::-1])}
    entries = [entry._replace(key=keys[folded(entry.key)]) for entry in entries]
    if len({bool(entry.split) for entry in entries}) > 1:
        raise UserError(f"{subject}: some rows have no split. Fill in all of them or none.")

    present = list(keys.values())
    if headed := [
        [plain_label(name) for name in table.classes] for table in tables if table.classes
    ]:
        # A model trained on such a table has an output for each column, in their order.
        every = {keys.get(folded(name), name): None for names in headed for name in names}
        every |= dict.fromkeys(present)
        ordered = list(every) if len(every) == len(headed[0]) else sorted(every)
        notes.append(f"The one-hot columns are the classes, in the order {some(ordered, 10)}.")
    else:
        ordered = _sorted_classes(subject, present, entries, spec)
    for table in tables:
        if table.columns.guessed and (heading := _label_heading(table)):
            notes.append(f"The column '{heading}' of {table.file.name} is taken for the label.")
    headings = [
        t.columns.header[t.columns.places["group"]] for t in tables if "group" in t.columns.places
    ]
    entries, grouping = _grouped(entries, headings[0], spec) if headings else (entries, "")
    left_out = {each.id: MISSING_FILE for each in missing}
    left_out |= {name: NO_LABEL_GIVEN for table in tables for name in table.skipped}
    watched = [table.file for table in tables]
    watched += [entry.content for entry in entries if isinstance(entry.content, Path)]
    return Listing(
        ordered,
        lambda: entries,
        watched,
        present=present,
        notes=notes,
        left_out=left_out,
        grouping=grouping,
    )


def _sorted_classes(
    subject: str, keys: list[str], entries: list[Entry], spec: DatasetSpec
) -> list[str]:
    words = [entry for entry in entries if not entry.key.removeprefix("-").isdecimal()]
    # An accountant's (1) is -1.
    bracketed = 0 < len(words) < len(entries) and all(
        re.fullmatch(r"\(\d+\)", k.key) for k in words
    )
    if bracketed or (len(words) == 1 and len(entries) > 2):
        # One stray word would turn the numbers into names, and so reorder the classes.
        raise UserError(f"{subject}: {words[0].id} has the label '{words[0].key}' among numbers.")
    if len(keys) == len(entries) > MOST_SINGLE_CLASSES and not words and not spec.label_column:
        raise UserError(
            f"{subject}: every image has a number of its own, so those are no labels. If they "
            "are, set `label_column`."
        )
    return sorted(keys) if words else sorted(keys, key=int)


def _grouped(entries: list[Entry], heading: str, spec: DatasetSpec) -> tuple[list[Entry], str]:
    """Return the entries and their groups' heading.

    The groups take turns, so that a sample has many.
    """
    groups = defaultdict(set)
    for entry in entries:
        groups[entry.key].add(entry.group)
    if not spec.group_column and all(len(each) == 1 for each in groups.values()):
        # The id is what the model is to recognise, and no split could keep it apart.
        return [entry._replace(group="") for entry in entries], ""
    seen: Counter[tuple[str, str]] = Counter()

    def turn(entry: Entry) -> int:
        seen[name := (entry.key, entry.group or entry.id)] += 1
        return seen[name]

    return sorted(entries, key=turn), heading

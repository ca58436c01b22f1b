"""Reads a dataset for `check`, and cuts it down for the trials."""

import time
from collections import Counter
from pathlib import Path

import pandas as pd

from riskgen.checkup.rehearsal import Rehearsal
from riskgen.data.dataset import SPARE, TABLE_FILE, UNLABELLED_FILE, Dataset, DatasetCard
from riskgen.data.layouts import list_dataset
from riskgen.data.loader import Images
from riskgen.data.thumbnails import thumbnail
from riskgen.errors import UserError
from riskgen.steps import jobs
from riskgen.steps.context import Limits

A_SAMPLE, TIMED_IMAGES = Limits(images=200), 20
# A dataset that would take longer to read is judged by a sample.
MOST_READING_SECONDS = 30
MOST_UNLABELLED = 2


def read_dataset(rehearsal: Rehearsal, output: Path, all_files: bool) -> tuple[int, float]:
    """Index a dataset, and return how many images were read and the seconds for one.

    Where only a sample is read, the card's counts are scaled up to the whole.
    """
    job = rehearsal.graph.nodes[output].job
    assert isinstance(job, jobs.Index)
    # The judge's pass over every image is the run's to make.
    job = job.model_copy(update={"judge": None, "trunk": None, "record": None})
    if not all_files and _reads_a_sample(rehearsal, output, job):
        data = Dataset.load(output)
        read, total = (
            len(data.table) + len(data.unlabelled),
            data.card.listed + data.card.unlabelled,
        )
        rest = (total - read) * _seconds_to_read(data.table) / rehearsal.machine.threads(output)
        if rest > MOST_READING_SECONDS:
            _write_card(data.card, _full_counts(job, data), output)
            return read, (rehearsal.seconds[output] + rest) / total
    card = Dataset.read_card(rehearsal.run(output, job))
    read = card.listed + card.unlabelled
    return read, rehearsal.seconds[output] / read


def _reads_a_sample(rehearsal: Rehearsal, output: Path, job: jobs.Index) -> bool:
    """If a sample fails, only all the files can say whether a run would stop, and why."""
    try:
        rehearsal.run(output, job, limits=A_SAMPLE)
    except UserError:
        return False
    return True


def _seconds_to_read(rows: pd.DataFrame) -> float:
    """Return the seconds that it takes to read one image.

    Timing the sample's index would count the listing of every file in with it.
    """
    images, started = Images(rows[:TIMED_IMAGES], thumbnail), time.perf_counter()
    for position in range(len(images)):
        images[[position]]
    return (time.perf_counter() - started) / len(images)


def _full_counts(job: jobs.Index, sample: Dataset) -> dict[str, int]:
    """Estimate the size of each split of the whole dataset from a sample.

    Each image that was read stands for its share of those with its class, split and domain.
    """
    listed: Counter[tuple[str, ...]] = Counter()
    groups, ids = {}, set(sample.table["id"])
    listing = list_dataset(job.source, job.spec)
    for entry in listing.entries():
        listed[group := (entry.key, entry.split, entry.domain)] += 1
        if entry.id in ids:
            groups[entry.id] = group
    read = Counter(groups.values())
    weights = sample.table["id"].map(
        {k: listed[group] / read[group] for k, group in groups.items()}
    )
    weights *= sample.card.listed / weights.sum()  # for the files under `exclude`
    splits = sample.table["split"].str.removeprefix(SPARE)
    counts = {str(split): round(total) for split, total in weights.groupby(splits).sum().items()}
    for split, most in job.spec.limit.items():
        if counts.get(split, 0) > most:
            counts[SPARE + split], counts[split] = counts[split] - most, most
    return counts


def cut_down(data: Path, folder: Path, per_split: int, spare: int = 0, fitting: int = 0) -> Path:
    """Copy a dataset with `per_split` images of each split, of as many classes as may be.

    Of `spare train` it keeps `spare`, and of each class in each split at least `fitting`.
    """
    whole = Dataset.load(data)
    table, used = whole.table, ~whole.table["split"].str.startswith(SPARE)
    turn = table.groupby(["split", "fitting", "label"]).cumcount()
    in_turns = table.loc[turn.sort_values(kind="stable").index]
    place = in_turns.groupby("split").cumcount().sort_index()
    chosen = used & ((place < per_split) | ((turn < fitting) & (table["split"] != "test")))
    chosen |= table["fitting"] & (turn < fitting)
    chosen |= (table["split"] == f"{SPARE}train") & (place < spare)
    folder.mkdir(parents=True)
    table[chosen].reset_index(drop=True).to_parquet(folder / TABLE_FILE)
    unlabelled: pd.DataFrame = whole.unlabelled[:MOST_UNLABELLED]
    unlabelled.to_parquet(folder / UNLABELLED_FILE)
    card = whole.card.model_copy(update={"unlabelled": len(unlabelled)})
    _write_card(card, Counter(table["split"][chosen]), folder)
    for file in filter(Path.is_file, data.iterdir()):
        if not (link := folder / file.name).exists():
            link.symlink_to(file)
    return folder


def _write_card(card: DatasetCard, counts: dict[str, int], folder: Path) -> None:
    text = card.model_copy(update={"counts": counts}).model_dump_json()
    (folder / "card.json").write_text(text, encoding="utf-8")

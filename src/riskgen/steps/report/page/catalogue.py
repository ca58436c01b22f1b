"""Chooses the images that the page holds, and packs them for scripts/catalogue.js."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from riskgen.data.dataset import DatasetCard
from riskgen.data.listing import folded
from riskgen.steps.report.page.image_sets import ImageSet, Need
from riskgen.steps.report.page.pictures import Photographer, Pictures, as_text

MOST_IMAGES = 15_000
MOST_PICTURE_BYTES = 12 * 10**6
CHUNK, THREADS = 128, 4
# What `ImageSet.describe` may give besides an image's place on disk and its `source_file`.
SHOWN = (
    *("name", "sha256", "note"),  # the note is a line below the picture
    "given",  # the label that it came with
    "proposed",  # the label that accepting it confirms
    "suggested",
    *("source_name", "source_answer", "heat", "source_heat"),
)
FACT = "fact "  # a column named so is shown in the viewer, under the rest of its name


class _Once[Thing: Hashable](dict[Thing, int]):
    """This table gives each distinct thing a number, so that it is stored once."""

    def number(self, thing: Thing) -> int:
        return self.setdefault(thing, len(self))


class _Wanted(NamedTuple):
    """This is an image that the page will hold if there is room."""

    set: int
    at: int
    close: bool
    identity: Hashable  # the same wherever its pictures are the same
    shown: dict[Hashable, Any]
    pictures: Callable[[bool], Pictures]


def catalogue_of(sets: list[ImageSet]) -> dict[str, Any]:
    wanted = _described(_queue(sets), sets)
    pictures, lists, size = _Once({b"": 0}), _Once[tuple[object, ...]](), 0
    held: list[dict[int, dict[Hashable, Any]]] = [{} for _ in sets]
    for image, own in zip(wanted, _pictures(wanted), strict=True):
        size += sum(len(each) for each in set(own) if each not in pictures)
        if size > MOST_PICTURE_BYTES:
            break
        numbers = dict(zip(own._fields, map(pictures.number, own), strict=True))
        held[image.set][image.at] = image.shown | numbers
    packed = [_packed(each, own, lists) for each, own in zip(sets, held, strict=True)]
    return {
        "sets": [each for each in packed if each["views"]],
        "lists": list(lists),
        "pictures": list(map(as_text, pictures)),
    }


def _queue(sets: list[ImageSet]) -> pd.DataFrame:
    """Order the images for the page.

    The views take turns by their need, so that each has its first images on the page.
    """
    parts = [pd.DataFrame({"set": [], "at": [], "turn": [], "close": []})]
    for number, each in enumerate(sets):
        turn, close = np.full(len(each.rows), np.inf), np.zeros(len(each.rows), bool)
        for view in each.views.values():
            turn[view.rows] = np.minimum(turn[view.rows], np.arange(len(view.rows)) / view.need)
            close[view.rows] |= view.need > Need.SPARE
        at = np.argsort(turn, kind="stable")[: min(MOST_IMAGES, np.isfinite(turn).sum())]
        parts.append(pd.DataFrame({"set": number, "at": at, "turn": turn[at], "close": close[at]}))
    queue = pd.concat(parts).sort_values("turn", kind="stable", ignore_index=True)[:MOST_IMAGES]
    return queue.astype({"set": int, "at": int, "close": bool})


def _described(queue: pd.DataFrame, sets: list[ImageSet]) -> list[_Wanted]:
    wanted = {}
    for number, images in enumerate(sets):
        if (own := queue[queue["set"] == number]).empty:
            continue
        rows = images.describe(own["at"].to_numpy())
        photographer = Photographer(rows)
        shown = rows[[name for name in rows.columns if name in SHOWN or name.startswith(FACT)]]
        identities = rows.reindex(columns=["sha256", "name", "source_file"], fill_value="")
        parts = zip(
            own.index,
            own["at"],
            own["close"],
            identities.to_numpy(),
            shown.to_dict("records"),
            strict=True,
        )
        for position, (turn, at, close, identity, record) in enumerate(parts):
            pictures = partial(photographer.pictures, position)
            wanted[turn] = _Wanted(number, at, close, tuple(identity), record, pictures)
    return [wanted[turn] for turn in queue.index]


def _pictures(wanted: list[_Wanted]) -> Iterator[Pictures]:
    """Yield the pictures of each wanted image.

    An image that is in several sets is read once, and none is read far ahead of the caller.
    """
    studied = {each.identity for each in wanted if each.close}
    made: dict[Hashable, Pictures] = {}
    with ThreadPoolExecutor(THREADS) as pool:
        for start in range(0, len(wanted), CHUNK):
            chunk = wanted[start : start + CHUNK]
            new = {each.identity: each for each in chunk if each.identity not in made}
            found = pool.map(lambda each: each.pictures(each.identity in studied), new.values())
            made.update(zip(new, found, strict=True))
            yield from (made[each.identity] for each in chunk)


def _packed(
    images: ImageSet, held: dict[int, dict[Any, Any]], lists: _Once[tuple[object, ...]]
) -> dict[str, Any]:
    table = pd.DataFrame.from_dict(held, orient="index").join(images.rows)
    views = {}
    for key, view in images.views.items():
        places = table.index.get_indexer(pd.Index(view.rows))
        views[key] = {"title": view.title, "about": view.about, "total": len(view.rows)}
        views[key]["rows"] = places[places >= 0].tolist()
    return {
        "id": images.id,
        "title": images.title,
        "kind": images.kind,
        "model": images.model,
        "names": lists.number(tuple(images.names)),
        "spellings": lists.number(_spellings(images.data)),
        "choices": lists.number(tuple(images.data.labels)),
        "views": [{"id": key} | view for key, view in views.items() if view["total"]],
        "columns": {key: _column(values) for key, values in table.items()},
    }


def _column(values: pd.Series) -> list[Any] | dict[str, list[Any]]:
    """Pack a column's values, so that words that repeat are stored once."""
    codes, distinct = pd.factorize(values)
    if pd.api.types.is_numeric_dtype(values) or 2 * len(distinct) > len(values):
        return values.tolist()
    return {"values": distinct.tolist(), "codes": codes.tolist()}


def _spellings(data: DatasetCard) -> tuple[str, ...]:
    """Return how a verdict file names each class: by its key where its name could be another's."""
    uses = Counter(word for each in data.classes for word in {folded(each.key), folded(each.name)})
    return tuple(each.name if uses[folded(each.name)] == 1 else each.key for each in data.classes)

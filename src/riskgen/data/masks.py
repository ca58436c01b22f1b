"""Tells segmentation masks from the photos that they lie beside, by name and then by content."""

import itertools
import re
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np
from PIL import Image

from riskgen.data.images import as_stored
from riskgen.data.listing import images_below
from riskgen.data.loader import read_bytes
from riskgen.errors import UserError

_WORD = r"masks?|gt|ground[ _-]?truth|seg|segmentations?|labels?|annotations?|trimaps?|outlines?"
MASK_WORD = re.compile(rf"(?<![a-z])({_WORD})(?![a-z])")
# What differs between the names of a photo and its masks: `images/7.jpg`, `masks/7_mask_2.png`.
_ROLE = re.compile(rf"(?<![a-z])({_WORD}|images?|imgs?|photos?|raw|rgb)(?![a-z])")
_FURTHER_MASK = re.compile(rf"(\d[^/]*(?:{_WORD}))[ _-]\d$")
# A mask is flat: a few colours cover nearly all of it. The rest may be a soft edge.
COLOURS, COVERED = 8, 0.85
SAMPLES, SIDE = 5, 96


def masks_among(files: Sequence[Path], folder: Path) -> set[Path]:
    """Find the masks among these files.

    Files that are named in one way are judged together, from a few of them.
    """
    ways: dict[tuple[str, bool], list[Path]] = defaultdict(list)
    sharing: dict[str, dict[tuple[str, bool], Path]] = defaultdict(dict)
    for file in files:
        name, _, suffix = file.as_posix().removeprefix(f"{folder}/").lower().rpartition(".")
        way = (suffix, bool(MASK_WORD.search(name)))
        ways[way].append(file)
        sharing[_without_role(name)][way] = file
    pairs = defaultdict(list)
    for named in sharing.values():
        for (way, mask), ((_, worded), photo) in itertools.permutations(named.items(), 2):
            if not worded:
                pairs[way].append((mask, photo))
    found: set[Path] = set()
    for (suffix, worded), couples in pairs.items():
        masks, photos = zip(*couples, strict=True)
        if _are_flat(masks) and (worded or not _are_flat(photos)):
            found.update(ways[suffix, worded] if worded else masks)
    return found


def mask_folders(siblings: Sequence[Path]) -> list[Path]:
    """Find the sibling folders that hold masks.

    They are named as masks are, and hold flat namesakes of the photos in the others.
    """
    named = [each for each in siblings if MASK_WORD.search(each.name.lower())]
    samples = {each: list(itertools.islice(images_below(each), 100 * SAMPLES)) for each in named}
    flat = [each for each in named if _are_flat(samples[each])]
    if not flat:
        return []
    photos = {
        _without_role(file.stem.lower()): file
        for each in siblings
        if each not in flat
        for file in images_below(each)
    }

    def has_photos(masks: list[Path]) -> bool:
        names = (_without_role(mask.stem.lower()) for mask in masks)
        partners = [photos[name] for name in names if name in photos]
        return 2 * len(partners) > len(masks) and not _are_flat(partners)

    return [each for each in flat if has_photos(samples[each])]


def _without_role(name: str) -> str:
    return " ".join(re.findall(r"[^\W_]+", _ROLE.sub(" ", _FURTHER_MASK.sub(r"\1", name))))


def _are_flat(files: Sequence[Path]) -> bool:
    votes = []
    for file in files[:: -(-len(files) // SAMPLES) or 1]:
        with suppress(UserError):  # the index reports it
            votes.append(_is_flat(as_stored(read_bytes(str(file)), str(file))))
    return 2 * sum(votes) > len(votes)


def _is_flat(stored: Image.Image | np.ndarray) -> bool:
    pixels = np.atleast_3d(np.asarray(stored))
    pixels = pixels[:: len(pixels) // SIDE + 1, :: pixels.shape[1] // SIDE + 1]
    counts = np.unique(pixels.reshape(-1, pixels.shape[2]), axis=0, return_counts=True)[1]
    return bool(np.sort(counts)[-COLOURS:].sum() >= COVERED * counts.sum())

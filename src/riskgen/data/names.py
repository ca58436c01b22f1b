"""Reads from the names of folders and files which images belong together.

A name counts within its class, so `cat/clip1` is not `dog/clip1`. Only a person's holds across
classes. It counts across folders and splits, unless the same file names turn up under it in
several of them: then each of them numbers its own.
"""

import os
import re
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd

from riskgen.data.dataset import NO_LABEL, SPLIT_ORDER
from riskgen.data.listing import SPLIT_NAMES, folded
from riskgen.data.twins import fills_a_class

_NUMBER = r"[ _-]?(?:id|no)?[ _-]?0*(\d+)"
PERSON = re.compile(rf"(?<![a-z])(patient|participant|subject|person){_NUMBER}")
THING = re.compile(
    rf".*?(?<![a-z])(?:clip|video|vid|movie|sequence|seq|burst|case|lesion|specimen|item){_NUMBER}"
)
FRAME = re.compile(r"(.*?)[ _.-]*(?:(?<![a-z])frame|[_.](?:mp4|mov|avi|mkv|webm))[ _#-]*\d+")
ROBOFLOW = re.compile(r"(.+?)(?:_(?:jpe?g|png|bmp|tiff?|webp))?\.rf\.[0-9a-z]{6,}")
AUGMENTOR = re.compile(r".*_original_(.+)\.\w+_[0-9a-f]{8}-[0-9a-f-]{27}")
_CHANGE = (
    r"aug(?:ment(?:ed|ation)?)?|[hv]?flip(?:ped)?(?:_?(?:lr|ud|tb|[hv]|horizontal|vertical))?"
    r"|mirror(?:ed)?|rot(?:ated?|ation)?|crop(?:ped)?|zoom(?:ed)?|shift(?:ed)?|shear(?:ed)?"
    r"|blur(?:red)?|nois[ey]|bright(?:ness)?|contrast|resized|copy|\d+deg"
)
CHANGED = re.compile(
    rf"(?:(?:aug|augmented|flipped|mirrored|rotated|copy of)[ _-])?"
    rf"(.+?)(?:[ _-]+(?:{_CHANGE})(?:[ _-]{{0,2}}\d{{1,3}})?)*"
)
# With no word to say what they are, a class's subfolders are units only if there are so many.
# Fewer are albums or sub-kinds. Years and synsets always are.
LEAST_NUMBERED_FOLDERS, LEAST_FOLDERS = 5, 10
NO_UNIT = re.compile(r"(19|20)\d\d|n\d{8}")
LONG_ID = re.compile(r"(\D*\d){4}")
MOST_REPEATED_NAMES = 0.1
FOLDER, NAME, GROUP = "one folder", "one name", "one group"


class Claim(NamedTuple):
    """A claim is what one part of a path says of its image."""

    row: int
    kind: str
    name: str
    place: str  # the folders above the name
    rest: str  # the path from the name on


def named_pairs(rows: pd.DataFrame, classes: list[str]) -> Iterator[tuple[np.ndarray, str]]:
    """Yield pairs of positions that tie images together, and what tied them."""
    labels, claims = rows["label"].to_numpy(), list[Claim]()
    keys = [folded(key) for key in classes]
    # A table may give whole paths. The folders that they all begin with say nothing.
    paths = rows["id"][labels != NO_LABEL].tolist()
    above = os.path.commonprefix(paths).rpartition("/")[0]  # noqa: RUF071 (cut at a slash)
    for row, (path, label, domain) in enumerate(rows[["id", "label", "domain"]].to_numpy()):
        if label != NO_LABEL and len(keys) > 1:
            path = path.removeprefix(f"{above}/")
        claims += _claims(row, path.casefold(), None if label == NO_LABEL else keys[label], domain)
    table = pd.DataFrame(claims, columns=Claim._fields)
    about = rows[["label", "domain", "split"]].iloc[table["row"]].reset_index(drop=True)
    table = pd.concat([table, about], axis=1)
    for kind, own in _without_albums(table).groupby("kind"):
        if kind == "source":
            own = own[own["name"].isin(own["name"][own["name"] != own["rest"]])]
        if kind != "token" and len(own):
            why = FOLDER if "folder" in str(kind) else NAME
            yield (
                _pairs(own.assign(scope=0 if "person" in str(kind) else own["label"]), labels),
                why,
            )
    yield _to_groups(table[table["kind"] == "token"], rows), GROUP


def _claims(row: int, path: str, key: str | None, domain: str) -> Iterator[Claim]:
    *folders, file = path.split("/")
    stem = file.rpartition(".")[0] or file
    # Below the class's folder, or below the folder of unlabelled images.
    top = 1 if key is None else next((i + 1 for i, f in enumerate(folders) if folded(f) == key), 0)
    for at, folder in list(enumerate(folders))[top:]:
        place, rest = "/".join(folders[:at]), "/".join([*folders[at + 1 :], stem])
        if person := PERSON.search(folder):
            yield Claim(row, "person folder", "".join(person.groups()), place, rest)
        elif folder == domain.casefold() or NO_UNIT.fullmatch(folder):
            continue
        elif THING.match(folder) or (at == len(folders) - 1 and re.fullmatch(r"frame.?\d+", stem)):
            yield Claim(row, f"clip folder {at - top}", folder, place, rest)
        elif top:
            yield Claim(row, f"folder {at - top}", folder, place, rest)
    place = "/".join(folders)
    exported = ROBOFLOW.fullmatch(stem) or AUGMENTOR.fullmatch(stem)
    source = exported[1] if exported else stem
    original = match[1] if (match := CHANGED.fullmatch(source)) else source
    # `field_crop_12` is no copy of `field`, unless there is such a file.
    doubtful = original != source and not re.search(r"\d", original)
    yield Claim(row, "doubtful source" if doubtful else "source", original, place, stem)
    if (person := PERSON.search(source)) and person.end() < len(source):
        yield Claim(row, "person", "".join(person.groups()), place, stem)
    elif (frame := FRAME.match(source)) and frame[1]:
        if set(folded(frame[1]).split()) - {*SPLIT_NAMES, *(key or "").split()}:
            yield Claim(row, "clip", frame[1], place, stem)
    elif (thing := THING.match(source)) and thing.end() < len(source):
        yield Claim(row, "clip", thing[0], place, stem)
    if key is None:
        for token in {*folders[1:], stem.partition("_")[0]}:
            yield Claim(row, "token", token, place, stem)


def _without_albums(claims: pd.DataFrame) -> pd.DataFrame:
    """Settle the claims that depend on what else the dataset has."""
    originals = claims["name"][(claims["kind"] == "source") & (claims["name"] == claims["rest"])]
    real = (claims["kind"] == "doubtful source") & claims["name"].isin(originals)
    claims = claims.assign(kind=claims["kind"].mask(real, "source"))
    kept = claims["kind"] != "doubtful source"
    for _, own in claims[claims["kind"].str.startswith("folder")].groupby("kind"):
        folders = own[own["label"] != NO_LABEL].drop_duplicates(["label", "name"])
        numbered = folders["name"].str.contains(r"\d").mean() > 0.5
        least = LEAST_NUMBERED_FOLDERS if numbered else LEAST_FOLDERS
        kept[own.index] = folders.groupby("label").size().median() >= least
    return claims[kept]


def _pairs(claims: pd.DataFrame, labels: np.ndarray) -> np.ndarray:
    """Tie the rows that make one kind of claim to the first with the same name."""
    claims = claims.assign(place=claims["split"] + "/" + claims["place"])
    # `train/dog/poodle` and `test/dog/poodle` need not be the same dogs.
    local = claims["kind"].str.startswith("folder") & ~claims["name"].str.match(LONG_ID.pattern)
    labelled = claims["label"] != NO_LABEL
    if _renumbered(claims[labelled], ["label", "domain", "name"]):
        local |= labelled
    keys = claims[["scope", "domain", "name"]].assign(
        scope=claims["scope"].where(labelled, NO_LABEL), place=claims["place"].where(local, "")
    )
    if not labelled.all() and _renumbered(claims[~labelled], ["name"]):
        keys["place"] = claims["place"].where(local | ~labelled, "")
    family = np.arange(len(labels))
    family[claims["row"]] = claims["row"].groupby([keys[each] for each in keys]).transform("first")
    rows = np.flatnonzero(~fills_a_class(family, labels) & (family != np.arange(len(labels))))
    pairs = np.stack([family[rows], rows], 1)

    # An image without a label may belong to any class's unit of its name.
    open_claims = claims[~claims["kind"].str.startswith("folder") | ~local].assign(place=labelled)
    if labelled.all() or _renumbered(open_claims, ["name"]):
        return pairs
    return np.concatenate([pairs, _to_labelled(open_claims, open_claims["label"] != NO_LABEL)])


def _renumbered(claims: pd.DataFrame, unit: list[str]) -> bool:
    """Tell whether the names that are in several places have the same files in them."""
    shared = (claims.groupby(unit)["place"].nunique() > 1).sum()
    files = claims.groupby([*unit, "rest"])["place"].nunique()
    repeating = len(files[files > 1].reset_index().drop_duplicates(unit))
    return bool(repeating > MOST_REPEATED_NAMES * shared)


def _to_labelled(claims: pd.DataFrame, labelled: "pd.Series[bool]") -> np.ndarray:
    """Tie each unlabelled row to a labelled one of its name: a test image, if there is one."""
    theirs = claims[labelled].sort_values("split", key=lambda split: split.map(SPLIT_ORDER))
    theirs = theirs.drop_duplicates(["name", "label"])
    return theirs.merge(claims[~labelled], on="name")[["row_x", "row_y"]].to_numpy(int)


def _to_groups(tokens: pd.DataFrame, rows: pd.DataFrame) -> np.ndarray:
    """Tie unlabelled images to the table's group that their folder or file is named after."""
    groups = rows.assign(row=np.arange(len(rows)), name=rows["group"])[rows["group"].ne("")]
    # A bare number is more likely to count the files.
    tokens = tokens[~tokens["name"].str.isdecimal() | (tokens["name"] != tokens["rest"])]
    numbers = tokens.assign(name=tokens["name"].str.extract(PERSON)[1]).dropna(subset="name")
    both = pd.concat(
        [groups[["row", "name", "label", "split"]], tokens, numbers], ignore_index=True
    )
    return _to_labelled(both, both["label"] != NO_LABEL)

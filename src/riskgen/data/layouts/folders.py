"""A folder per class, below optional levels for splits and domains (PACS is domain/class)."""

import re
from collections import Counter
from collections.abc import Callable, Iterator
from functools import cache
from pathlib import Path

from riskgen.data.listing import (
    MASK,
    SPLIT_NAMES,
    Entry,
    Listing,
    composed,
    folded,
    images_below,
    is_image,
    split_named_in,
    subfolders,
)
from riskgen.data.masks import mask_folders, masks_among
from riskgen.errors import UserError, some
from riskgen.study.datasets import DatasetSpec
from riskgen.study.schema import local

ClassFolder = tuple[Path, str, str]  # folder, split, domain
Children = Callable[[Path], list[Path]]


def class_folders(root: Path, spec: DatasetSpec) -> Listing | None:
    if not root.is_dir() or not subfolders(root):
        return None
    left_out: dict[str, str] = {}
    inbox = local(spec.unlabelled).resolve() if spec.unlabelled else None

    def name_of(file: Path) -> str:
        return composed(file.relative_to(root).as_posix())

    @cache
    def children(folder: Path) -> list[Path]:
        """List a folder's subfolders, without those of masks or of unlabelled images."""
        every = [each for each in subfolders(folder) if not inbox or each.resolve() != inbox]
        masks = mask_folders(every)
        left_out.update({name_of(file): MASK for each in masks for file in images_below(each)})
        return [each for each in every if each not in masks]

    found = list(_descend(root, "", "", spec, children))
    # train/Cat and test/cat are one class.
    spellings: dict[str, str] = {}
    for folder, _, _ in found:
        spellings.setdefault(folded(folder.name), composed(folder.name))
    clashes = Counter((folder.parent, folded(folder.name)) for folder, _, _ in found)
    for (parent, name), count in clashes.items():
        if count > 1:
            raise UserError(f"{parent} has {count} folders for '{name}'. Merge or rename them.")

    def entries() -> Iterator[Entry]:
        for folder, split, domain in found:
            key = spellings[folded(folder.name)]
            files = list(images_below(folder))
            masks = masks_among(files, folder)
            left_out.update({name_of(file): MASK for file in masks})
            for file in files:
                if (name := name_of(file)) not in left_out:
                    yield Entry(name, key, file, split, domain)

    watched = [folder for folder, _, _ in found]
    # Plain sorting, as torchvision's ImageFolder numbers the classes that users trained on.
    return Listing(sorted(spellings.values()), entries, watched, left_out=left_out)


def _descend(
    folder: Path, split: str, domain: str, spec: DatasetSpec, inside: Children
) -> Iterator[ClassFolder]:
    children = inside(folder)
    splits = [child for child in children if _is_split(child)]
    # A lone `train` among many folders is the vehicle.
    if not split and splits and (len(splits) > 1 or len(splits) == len(children)):
        if strays := [each for each in children if each not in splits and _has_images(each)]:
            raise UserError(
                f"{some(strays)}: images beside the splits. Move them into one, or away."
            )
        for child in splits:
            yield from _descend(child, split_named_in(child.name), domain, spec, inside)
        return
    filled = [child for child in children if _has_images(child)]
    if len(filled) == 1 and subfolders(filled[0]) and not _holds_images(filled[0]):
        # A wrapper such as PACS/kfold.
        yield from _descend(filled[0], split, domain, spec, inside)
    elif not domain and _are_domains(filled, spec, inside):
        for child in filled:
            yield from _descend(child, split, composed(child.name), spec, inside)
    elif not children and _holds_images(folder):
        raise UserError(
            f"{folder} has images but no class folders, so they have no labels. Move them away, "
            "or name that folder under `unlabelled`."
        )
    else:
        yield from ((child, split, domain) for child in children)


def _is_split(folder: Path) -> bool:
    """Tell whether a folder is a split: `seg_train` holds classes, `bullet train` images."""
    worded = bool(split_named_in(folder.name)) and not _holds_images(folder)
    return worded or folder.name.lower() in SPLIT_NAMES


def _are_domains(folders: list[Path], spec: DatasetSpec, inside: Children) -> bool:
    """Tell whether these folders are domains rather than classes.

    Domains repeat the same class folders; a class's own subfolders are just albums.
    """
    if len(folders) < 2 or any(map(_holds_images, folders)):
        return False
    if spec.domains is not None or spec.train_domains:
        return spec.domains is not False
    inner = [{folded(child.name) for child in inside(folder)} for folder in folders]
    shared = set.intersection(*inner)
    if len(shared) < 2 or 2 * len(shared) < max(map(len, inner)):
        return False
    if len(shared) < len(folders) or all(re.match(r"(19|20)\d\d", name) for name in shared):
        raise UserError(
            f"{folders[0].parent}: the classes could be {some(each.name for each in folders)} "
            f"(set `domains: false`) or {some(sorted(shared))} (set `domains: true`)."
        )
    return True


def _holds_images(folder: Path) -> bool:
    return any(is_image(child.name) for child in folder.iterdir())


def _has_images(folder: Path) -> bool:
    return next(images_below(folder), None) is not None

"""Dataset layouts. Each is one function that returns None when a path is not in its form."""

import re
from dataclasses import replace
from pathlib import Path

from riskgen.data.layouts.celeba import celeba
from riskgen.data.layouts.cifar import cifar
from riskgen.data.layouts.fashion import fashion
from riskgen.data.layouts.folders import class_folders
from riskgen.data.layouts.headings import NO_GROUPS
from riskgen.data.layouts.imagenet import imagenet_validation
from riskgen.data.layouts.label_table import label_table
from riskgen.data.layouts.nico import nico
from riskgen.data.layouts.parquet import parquet
from riskgen.data.listing import Listing
from riskgen.data.synsets import imagenet_lemmas
from riskgen.errors import UserError
from riskgen.study.datasets import DatasetSpec

LAYOUTS = (fashion, cifar, imagenet_validation, celeba, nico, parquet, label_table, class_folders)


def list_dataset(path: Path, spec: DatasetSpec) -> Listing:
    if not path.exists():
        raise UserError(f"Dataset {path} does not exist (paths start from {Path.cwd()}).")
    for layout in LAYOUTS:
        if listing := layout(path, spec):
            if spec.group_column not in (None, NO_GROUPS) and not listing.grouping:
                raise UserError(
                    f"{path}: `group_column` needs a table with that column. Point `path` at one."
                )
            return _in_imagenet_order(listing)
    raise UserError(
        f"{path} is in no known layout. Put the images in a folder per class, "
        "or point `path` at a table (CSV, .xlsx or JSON) of files and labels."
    )


def _in_imagenet_order(listing: Listing) -> Listing:
    """Give synsets their place among all 1000 of ImageNet, however few of them the data has."""
    if not all(re.fullmatch(r"n\d{8}", key) for key in listing.keys):
        return listing
    lemmas = imagenet_lemmas()
    if not set(listing.keys) <= set(lemmas):
        return listing
    names = {synset: each[0] for synset, each in lemmas.items()}
    return replace(listing, keys=list(lemmas), names=names, present=listing.present or listing.keys)

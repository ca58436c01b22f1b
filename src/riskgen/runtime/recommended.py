"""Gives recommended weights a path that no later run replaces or removes."""

import shutil
from pathlib import Path

from riskgen.runtime.files import atomic, content_hash

RECOMMENDED = "recommended"


def keep_recommended(weights: Path, root: Path) -> Path:
    """Copy a file or folder of weights to `root/recommended/<their hash>/`, and return the copy."""
    kept = root / RECOMMENDED / content_hash(weights)[:12] / weights.name
    if not kept.exists():
        with atomic(kept) as draft:
            (shutil.copytree if weights.is_dir() else shutil.copyfile)(weights, draft)
    return kept

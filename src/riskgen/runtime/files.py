"""Writes files that are either whole or absent, and hashes them."""

import hashlib
import platform
import re
import shutil
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from riskgen.errors import UserError
from riskgen.runtime.seeds import fingerprint

WEIGHT_SUFFIXES = (".pt", ".pth", ".bin", ".safetensors", ".ckpt", ".th", ".tar", ".pkl")
# Names the repository and commit of a model from the hub.
HUB_ORIGIN = "origin.json"


@contextmanager
def atomic(destination: Path, sole_writer: bool = False) -> Iterator[Path]:
    """Yield a path for a file or folder, which gets its real name only if the block succeeds.

    A sole writer always takes the same path, and so clears away what a killed one left.
    """
    destination.parent.mkdir(parents=True, exist_ok=True)
    mark = "draft" if sole_writer else uuid.uuid4().hex[:8]
    draft = destination.with_name(f".{mark}.{destination.name}")
    try:
        remove(draft)
        yield draft
        if draft.is_dir():
            remove(destination)
        draft.replace(destination)
    finally:
        remove(draft)


def remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def write_text(destination: Path, text: str) -> None:
    with atomic(destination) as draft:
        draft.write_text(text, encoding="utf-8")


def file_hash(path: Path, algorithm: str = "sha256") -> str:
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, algorithm).hexdigest()


def content_hash(path: Path) -> str:
    """Return the SHA-256 of a file, or one hash over the visible files below a folder."""
    if path.is_file():
        return file_hash(path)
    names = sorted(file.relative_to(path) for file in path.rglob("*") if file.is_file())
    visible = [name for name in names if not any(part.startswith(".") for part in name.parts)]
    return fingerprint([(name.as_posix(), file_hash(path / name)) for name in visible])


def broken_links(download: Path) -> list[Path]:
    """Return the links of a downloaded model whose files have left the hub's cache."""
    if not (download / HUB_ORIGIN).exists():
        return []
    return sorted(each for each in download.rglob("*") if not each.exists())


def require_links(download: Path) -> None:
    for link in broken_links(download):
        raise UserError(
            f"{link} links to {link.readlink()}, which {platform.node()} does not have. If the "
            "Hugging Face cache was cleared, run again. On a cluster, set HF_HOME to a folder "
            f"that the compute nodes share, and delete {download}."
        )


def model_weights(names: Iterable[str]) -> list[str]:
    """Choose the best copy among a model folder's files: full precision, then safetensors."""
    names, stem, shard = list(names), "(diffusion_)?(pytorch_)?model", r"(-\d+-of-\d+)?"
    for variant in ("", r"\.fp16"):
        for suffix in ("safetensors", "bin"):
            pattern = rf"{stem}{shard}{variant}{shard}\.{suffix}"
            if found := [name for name in names if re.fullmatch(pattern, name)]:
                return found
    return []


def weights_variant(folder: Path) -> str | None:
    """Return the variant that `from_pretrained` needs for a folder of half-precision weights."""
    weights = model_weights(each.name for each in folder.glob("*"))
    return "fp16" if weights and ".fp16" in weights[0] else None


def signature(path: Path) -> str:
    """Return a text that changes with a file, or when a folder gains or loses a checkpoint."""
    if path.is_dir():
        return " ".join(
            sorted(each.name for each in path.iterdir() if each.suffix in WEIGHT_SUFFIXES)
        )
    return f"{path.stat().st_size} {path.stat().st_mtime_ns}" if path.exists() else ""

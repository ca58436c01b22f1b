"""A network's embeddings of images, kept on disk under the hash of each image's pixels."""

import hashlib
import logging
import uuid
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
import torch
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save
from torch import Tensor

from riskgen.runtime.files import atomic

log = logging.getLogger(__name__)
Embed = Callable[[Tensor], Tensor]
# So that a killed job loses little.
MOST_UNSAVED = 2048


@contextmanager
def remembered(embed: Embed, folder: Path) -> Iterator[Embed]:
    """Yield `embed` without gradients, computing only what no job has left whole in `folder`."""
    cache = _Cache(embed, folder)
    yield cache
    cache.save()


class _Cache:
    """This cache keeps embeddings on disk.

    Each job adds files of its own and changes none, so jobs need no lock.
    """

    def __init__(self, embed: Embed, folder: Path) -> None:
        self._embed, self._folder, self._has_warned = embed, folder, False
        self._unsaved: dict[bytes, np.ndarray] = {}
        # A key has several places once a damaged vector has been computed again.
        self._stored: dict[bytes, list[tuple[safe_open, int, int]]] = {}
        with suppress(OSError):
            for file in sorted(folder.glob("[!.]*.safetensors")):
                self._open(file)

    def __call__(self, images: Tensor) -> Tensor:
        keys = [_key(image) for image in images.detach().cpu().contiguous().numpy()]
        vectors = {key: self._find(key) for key in keys}
        if new := {key: at for at, key in enumerate(keys) if vectors[key] is None}:
            computed = self._embed(images[list(new.values())]).detach().cpu().numpy()
            self._unsaved.update(zip(new, computed, strict=True))
            vectors.update(zip(new, computed, strict=True))
        if len(self._unsaved) >= MOST_UNSAVED:
            self.save()
        return torch.from_numpy(np.array([vectors[key] for key in keys])).to(images.device)

    def save(self) -> None:
        if not (unsaved := self._unsaved):
            return
        self._unsaved = {}
        page = {
            "keys": np.frombuffer(b"".join(unsaved), np.uint8).reshape(len(unsaved), -1),
            "vectors": np.stack([*unsaved.values()]),
            "checksums": np.array([_checksum(*each) for each in unsaved.items()], np.uint32),
        }
        try:
            with atomic(file := self._folder / f"{uuid.uuid4().hex}.safetensors") as draft:
                # Not `save_file`, whose files only their owner can read.
                draft.write_bytes(save(page))
        except OSError as error:
            if not self._has_warned:
                log.warning("Going on without keeping embeddings in %s: %s", self._folder, error)
            self._has_warned = True
        else:
            self._open(file)

    def _open(self, file: Path) -> None:
        # What was cut short, cleaned away or written without checksums is computed again.
        with suppress(SafetensorError, OSError, ValueError, TypeError):
            page = safe_open(file, "numpy")
            entries = zip(page.get_tensor("keys"), page.get_tensor("checksums"), strict=True)
            for row, (key, checksum) in enumerate(entries):
                self._stored.setdefault(bytes(key), []).append((page, row, int(checksum)))

    def _find(self, key: bytes) -> np.ndarray | None:
        for page, row, checksum in self._stored.get(key, ()):
            with suppress(SafetensorError):
                if _checksum(key, vector := page.get_slice("vectors")[row]) == checksum:
                    return vector
        return self._unsaved.get(key)


def _checksum(key: bytes, vector: np.ndarray) -> int:
    return zlib.crc32(key + vector.dtype.str.encode() + vector.tobytes())


def _key(image: np.ndarray) -> bytes:
    digest = hashlib.sha256(str(image.shape).encode())
    digest.update(image.data)
    return digest.digest()

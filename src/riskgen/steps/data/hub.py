"""Models from the Hugging Face hub. They live in its cache, and a download is a folder of links.

The folders are real and only the files are links, so that whatever removes or dates a download
never reaches into the cache.
"""

import json
import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from filelock import FileLock
from huggingface_hub import HfApi, constants, get_hf_file_metadata, hf_hub_download, hf_hub_url
from huggingface_hub.file_download import http_get, repo_folder_name
from huggingface_hub.utils import build_hf_headers
from safetensors import SafetensorError, safe_open

from riskgen.errors import UserError, some
from riskgen.runtime.files import HUB_ORIGIN, atomic, broken_links, file_hash, model_weights
from riskgen.steps.jobs import Download

log = logging.getLogger(__name__)
TIMEOUT_SECONDS = 20
# Some mirrors advise a timeout of decades, which overflows the client's wait for a connection.
constants.HF_HUB_ETAG_TIMEOUT = min(constants.HF_HUB_ETAG_TIMEOUT, 24 * 3600)


@dataclass
class Snapshot:
    """A snapshot holds the files that are wanted of one commit, and their places in the cache."""

    repository: str
    commit: str
    names: list[str]
    is_online: bool

    def path(self, name: str) -> Path:
        return _cache_of(self.repository) / "snapshots" / self.commit / name

    def missing_bytes(self) -> int:
        total = 0
        for name in self.names:
            if not self.path(name).exists():
                blob, size = self._blob(name)
                begun = [each for each in (blob, _unfinished(blob)) if each.exists()]
                total += size - (begun[0].stat().st_size if begun else 0)
        return total

    def fetch(self, name: str) -> None:
        if not (file := self.path(name)).exists():
            blob, size = self._blob(name)
            if _is_named_by_hash(blob):
                self._fetch_large(name, blob, size)
            hf_hub_download(self.repository, name, revision=self.commit)
        try:
            blob = file.readlink() if file.is_symlink() else file
            if _is_named_by_hash(blob) and file_hash(file) != blob.name:
                raise ValueError("it does not have the published sha256")
            if name.endswith(".safetensors"):
                safe_open(file, "numpy")
            elif name.endswith(".json"):
                json.loads(file.read_bytes())
        except (SafetensorError, ValueError) as error:
            raise UserError(
                f"{self.repository}/{name} is damaged in the cache ({error}). "
                f"Delete {file.resolve()} and run again."
            ) from None

    def _url(self, name: str) -> str:
        return hf_hub_url(self.repository, name, revision=self.commit)

    def _blob(self, name: str) -> tuple[Path, int]:
        """Return where the cache keeps a file's content, and its size. Mirrors list neither."""
        facts = get_hf_file_metadata(self._url(name), timeout=constants.HF_HUB_ETAG_TIMEOUT)
        return _cache_of(self.repository) / "blobs" / Path(str(facts.etag)).name, facts.size or 0

    def _fetch_large(self, name: str, blob: Path, size: int) -> None:
        """Fetch a large file from where it stopped, and check its hash.

        The hub's client would start again after a kill, and checks no hash.
        """
        cache, part = _cache_of(self.repository), _unfinished(blob)
        blob.parent.mkdir(parents=True, exist_ok=True)
        # The lock that the client takes for this file.
        with FileLock(cache.parent / ".locks" / cache.name / f"{blob.name}.lock"):
            if blob.exists():
                return
            with part.open("ab") as stream:
                if (start := stream.tell()) < size or not start:
                    http_get(self._url(name), stream, resume_size=start, headers=build_hf_headers())
            if file_hash(part) != blob.name:
                part.unlink()
                raise UserError(
                    f"{self.repository}/{name} does not have the published sha256. "
                    "It was not kept; run again."
                )
            part.replace(blob)


def link(job: Download, folder: Path) -> None:
    """Fill the cache, and the folder with links to it. Links that broke keep their commit."""
    with _explained(job):
        snapshot = _snapshot(job, folder)
        # Weights last: a snapshot that has them is then whole.
        for name in sorted(snapshot.names, key=lambda name: not name.endswith((".json", ".txt"))):
            snapshot.fetch(name)
            with atomic(folder / name) as draft:
                draft.symlink_to(snapshot.path(name))
        if not (origin := folder / HUB_ORIGIN).exists():
            if snapshot.is_online:
                # Asked for by its branch, the client notes the commit for use offline.
                hf_hub_download(job.name, snapshot.names[0], revision=job.revision)
            origin.write_text(json.dumps({"id": job.name, "revision": snapshot.commit}))


def missing_bytes(job: Download, folder: Path) -> int:
    with _explained(job):
        return _snapshot(job, folder).missing_bytes()


def wanted_files(names: list[str], part: str | None = None) -> list[str]:
    """Choose one file, or the configs, vocabularies and one copy of each folder's weights."""
    if part in names:
        return [part]
    within = f"{part}/" if part else ""
    names = [name for name in names if name.startswith(within) and "safety_checker/" not in name]
    wanted = [name for name in names if name.endswith((".json", ".txt"))]
    for folder in dict.fromkeys(PurePosixPath(name).parent for name in names):
        there = [path.name for path in map(PurePosixPath, names) if path.parent == folder]
        wanted += [str(folder / name) for name in model_weights(there)]
    return wanted


def _snapshot(job: Download, folder: Path) -> Snapshot:
    revision, broken = job.revision or "main", []
    if (origin := folder / HUB_ORIGIN).exists():
        revision = json.loads(origin.read_bytes())["revision"]
        broken = [each.relative_to(folder).as_posix() for each in broken_links(folder)]
    try:
        info = HfApi().model_info(job.name, revision=revision, timeout=TIMEOUT_SECONDS)
    except Exception as error:  # the client raises its own errors, httpx's and the system's
        if not (cached := _cached(job, revision, broken)):
            raise
        log.info("Taking %s from the cache: %s", job.name, _first_line(error))
        return cached
    published = [each.rfilename for each in info.siblings or []]
    if not (names := broken or wanted_files(published, job.file)):
        raise FileNotFoundError(f"it has no {job.file or 'weights'}")
    return Snapshot(job.name, str(info.sha), names, is_online=True)


def _cached(job: Download, revision: str, names: list[str]) -> Snapshot | None:
    """Return what riskgen or another tool has left in the cache, if anything."""
    branch = _cache_of(job.name) / "refs" / revision
    commit = branch.read_text() if branch.is_file() else revision
    snapshot = Snapshot(job.name, commit, names, is_online=False)
    root = snapshot.path("")
    present = [each.relative_to(root).as_posix() for each in root.rglob("*") if each.is_file()]
    if names:
        return snapshot if set(names) <= set(present) else None
    snapshot.names = wanted_files(sorted(present), job.file)
    if snapshot.names and job.file not in present and (lacking := [*_lacking(snapshot)]):
        raise UserError(
            f"The Hugging Face hub did not give '{job.name}', and the copy in {root} lacks "
            f"{some(lacking)}. Run once where the hub can be reached."
        )
    return snapshot if snapshot.names else None


def _lacking(snapshot: Snapshot) -> Iterator[str]:
    """Yield the parts that a cached model names and lacks. Other tools may fetch only a few."""
    parts = None
    # Google's DDPMs name parts too, but keep all their files at the top.
    if "model_index.json" in snapshot.names and "config.json" not in snapshot.names:
        index = json.loads(snapshot.path("model_index.json").read_bytes())
        named = {part for part, kind in index.items() if isinstance(kind, list) and all(kind)}
        parts = named - {"safety_checker"}
        yield from (f"{part}/" for part in sorted(parts) if not snapshot.path(part).is_dir())
    for config in map(PurePosixPath, snapshot.names):
        # SDXL has further folders, whose only weights are for ONNX.
        if config.name == "config.json" and (parts is None or config.parts[0] in parts):
            beside = snapshot.path(str(config.parent)).iterdir()
            weights = model_weights(each.name for each in beside if each.exists())
            shards = re.search(r"-of-(\d+)", "".join(weights))
            if len(weights) < (int(shards[1]) if shards else 1):
                yield f"the weights for {config}"


def _cache_of(repository: str) -> Path:
    name = repo_folder_name(repo_id=repository, repo_type="model")
    return Path(constants.HF_HUB_CACHE).absolute() / name


def _is_named_by_hash(blob: Path) -> bool:
    """Tell whether a cached file is named by its SHA-256, as large ones are.

    Small ones are named by their shorter id in git.
    """
    return bool(re.fullmatch("[0-9a-f]{64}", blob.name))


def _unfinished(blob: Path) -> Path:
    return blob.with_suffix(".incomplete")


def _first_line(error: Exception) -> str:
    return str(error).partition("\n")[0]


@contextmanager
def _explained(job: Download) -> Iterator[None]:
    try:
        yield
    except UserError:
        raise
    except Exception as error:
        if isinstance(error, OSError) and error.errno:
            raise UserError(
                f"'{job.name}' could not be stored: {error}\n"
                f"HF_HOME moves the cache, which is now {constants.HF_HUB_CACHE}."
            ) from None
        advice = "Check the id and `revision`, or give the path of a local copy."
        if job.name.startswith("stabilityai/stable-diffusion-2"):
            mirror = job.name.replace("stabilityai", "sd2-community")
            advice = f"Its publisher withdrew it. {mirror} is an unofficial mirror."
        raise UserError(
            f"'{job.name}' is neither a folder here nor in the cache, and the Hugging Face hub "
            f"did not give it: {_first_line(error)}\n{advice}"
        ) from None

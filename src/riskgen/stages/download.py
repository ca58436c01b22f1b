"""Downloads. Each is verified as a draft, so a bad file never gets the name that jobs trust."""

import json
import re
import shutil
import tarfile
import zipfile
import zlib
from http.client import HTTPException
from pathlib import Path, PurePosixPath
from urllib.parse import urlparse
from urllib.request import urlopen

from safetensors import SafetensorError, safe_open

from riskgen.errors import UserError
from riskgen.runtime.files import file_hash, remove
from riskgen.runtime.secrets import without_secrets
from riskgen.stages.context import Context
from riskgen.study import jobs

TIMEOUT_SECONDS = 60
TORCHVISION_FILE = "weights.pth"


def download(job: jobs.Download, context: Context) -> None:
    try:
        _fetch(job, context.draft)
    except UserError as error:
        raise UserError(str(error).replace(job.name, without_secrets(job.name))) from None


def _fetch(job: jobs.Download, folder: Path) -> None:
    folder.mkdir()
    if job.kind == "hub":
        _from_hub(job, folder)
    elif job.kind == "archive":
        archive = _from_url(job.name, folder / PurePosixPath(urlparse(job.name).path).name)
        _verify(archive, job.name, "md5", job.md5)
        _unpack(archive, job.name)
    elif job.kind == "torchvision":
        from riskgen.models.networks import torchvision_weights

        url = torchvision_weights(job.name, job.revision).url
        # Its file names end in the start of their SHA-256.
        digest = re.search(r"-([0-9a-f]{8,})\.", url)
        _verify(_from_url(url, folder / TORCHVISION_FILE), url, "sha256", digest and digest[1])
    else:
        file = _from_url(job.name, folder / str(job.file))
        with file.open("rb") as stream:
            pickled = stream.read(1) == b"\x80"
        if not pickled and not zipfile.is_zipfile(file):
            raise UserError(f"{job.name} sent something other than a checkpoint. It was not kept.")


def _from_url(url: str, file: Path) -> Path:
    try:
        with urlopen(url, timeout=TIMEOUT_SECONDS) as response, file.open("wb") as stream:
            shutil.copyfileobj(response, stream)
            promised = int(response.headers.get("Content-Length", stream.tell()))
    except HTTPException:
        promised = -1
    except (OSError, ValueError) as error:
        raise UserError(
            f"{url} could not be downloaded ({error}). Fetch it yourself and give its path."
        ) from None
    if promised < 0 or file.stat().st_size != promised:
        raise UserError(f"{url} broke off before its end. It was not kept; run again.")
    return file


def _verify(file: Path, source: str, algorithm: str, expected: str | None) -> None:
    if expected and not file_hash(file, algorithm).startswith(expected):
        raise UserError(f"{source} does not have the published {algorithm}. It was not kept.")


def _unpack(archive: Path, url: str) -> None:
    try:
        if zipfile.is_zipfile(archive):
            shutil.unpack_archive(archive, archive.parent, "zip")
        elif tarfile.is_tarfile(archive):
            shutil.unpack_archive(archive, archive.parent, "tar", filter="data")
        else:
            raise UserError(
                f"{url} sent something other than a zip or tar archive. It was not kept."
            )
    except (EOFError, tarfile.TarError, zipfile.BadZipFile, zlib.error) as error:
        raise UserError(f"{url} is cut off or damaged ({error}). It was not kept.") from None
    archive.unlink()


def _from_hub(job: jobs.Download, folder: Path) -> None:
    from huggingface_hub import hf_hub_download, model_info

    try:
        info = model_info(job.name, revision=job.revision, files_metadata=True)
        files = {each.rfilename: each for each in info.siblings or []}
        names = [job.file] if job.file in files else wanted_files(list(files), job.file)
        if not names:
            raise FileNotFoundError(f"it has no {job.file}")
        for name in names:
            hf_hub_download(job.name, name, revision=info.sha, local_dir=folder)
    except Exception as error:  # the client raises its own errors, httpx's and the system's
        raise UserError(_not_on_hub(job, error)) from None
    remove(folder / ".cache")
    for name in names:
        lfs = files[name].lfs
        _verify(folder / name, f"{job.name}/{name}", "sha256", lfs.sha256 if lfs else None)
        try:
            if name.endswith(".safetensors"):
                safe_open(folder / name, "numpy")
            elif name.endswith(".json"):
                json.loads((folder / name).read_bytes())
        except (SafetensorError, ValueError) as error:
            raise UserError(f"{job.name}/{name} arrived damaged ({error}). Run again.") from None
    (folder / "origin.json").write_text(json.dumps({"id": job.name, "revision": info.sha}))


def wanted_files(names: list[str], folder: str | None = None) -> list[str]:
    """Configs, vocabularies and one copy of each folder's weights: safetensors where there are."""
    within = f"{folder}/" if folder else ""
    names = [name for name in names if name.startswith(within) and "safety_checker/" not in name]
    weights = r"(.*/)?(diffusion_)?(pytorch_)?model(-\d+-of-\d+)?\."
    safe = [name for name in names if re.fullmatch(weights + "safetensors", name)]
    covered = {PurePosixPath(name).parent for name in safe}
    pickled = [name for name in names if re.fullmatch(weights + "bin", name)]
    return [
        *(name for name in names if name.endswith((".json", ".txt"))),
        *safe,
        *(name for name in pickled if PurePosixPath(name).parent not in covered),
    ]


def _not_on_hub(job: jobs.Download, error: Exception) -> str:
    reason = str(error).partition("\n")[0]
    message = f"'{job.name}' is no folder here, and the Hugging Face hub did not give it: {reason}"
    if job.name.startswith("stabilityai/stable-diffusion-2"):
        mirror = job.name.replace("stabilityai", "sd2-community")
        return f"{message}\nIts publisher withdrew it. {mirror} is an unofficial mirror."
    return f"{message}\nCheck the id and `revision`, or give the path of a local copy."

"""Downloads. Each is verified as a draft, so a bad file never gets the name that jobs trust."""

import re
import shutil
import tarfile
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path, PurePosixPath
from urllib.parse import urlparse

from riskgen.errors import UserError
from riskgen.runtime.files import broken_links, file_hash
from riskgen.runtime.secrets import without_secrets
from riskgen.runtime.transfer import Transfer
from riskgen.steps import jobs
from riskgen.steps.context import Context
from riskgen.steps.data.timm_weights import as_timm_lists_it
from riskgen.study.urls import whole_url

TORCHVISION_FILE = "weights.pth"


def download(job: jobs.Download, context: Context) -> None:
    job, folder = as_timm_lists_it(job), context.draft
    folder.mkdir()
    if job.kind == "hub":
        # On demand: the hub's client takes a second to import.
        from riskgen.steps.data import hub

        return hub.link(job, folder)
    url = _address(job)
    with _url_hidden(job):
        file = folder / _file_name(job)
        Transfer(url, context.output).finish(file)
        if job.kind == "archive":
            _verify(file, url, "md5", job.md5)
            _unpack(file, url)
        elif job.kind == "torchvision":
            # Its file names end in the start of their SHA-256.
            digest = re.search(r"-([0-9a-f]{8,})\.", url)
            _verify(file, url, "sha256", digest and digest[1])
        elif not _is_checkpoint(file):
            raise UserError(f"{url} sent something other than a checkpoint. It was not kept.")


def is_present(output: Path) -> bool:
    """Tell whether a download is here.

    A model whose files were cleared from the hub's cache is not present.
    """
    return output.exists() and not broken_links(output)


def bytes_to_fetch(job: jobs.Download, output: Path) -> int | None:
    """Return the size of what is not here yet, or None if the server does not say.

    Raises a UserError if the download cannot be had.
    """
    if is_present(output):
        return 0
    if (job := as_timm_lists_it(job)).kind == "hub":
        from riskgen.steps.data import hub

        return hub.missing_bytes(job, output)
    with _url_hidden(job):
        return Transfer(_address(job), output).missing_bytes()


def refill(job: jobs.Download, output: Path) -> None:
    """Mend a model's links at the commit that it had, so that no result changes."""
    from riskgen.steps.data import hub

    hub.link(as_timm_lists_it(job), output)


def _address(job: jobs.Download) -> str:
    if job.kind != "torchvision":
        return whole_url(job.name)
    from riskgen.models.networks import torchvision_weights

    return torchvision_weights(job.name, job.revision).url


def _file_name(job: jobs.Download) -> str:
    if job.kind == "archive":
        return PurePosixPath(urlparse(job.name).path).name or "archive"
    return TORCHVISION_FILE if job.kind == "torchvision" else str(job.file)


@contextmanager
def _url_hidden(job: jobs.Download) -> Iterator[None]:
    """Keep the token that a URL may hold out of messages."""
    url = whole_url(job.name)
    try:
        yield
    except UserError as error:
        raise UserError(str(error).replace(url, without_secrets(url))) from None


def _is_checkpoint(file: Path) -> bool:
    with file.open("rb") as stream:
        return stream.read(1) == b"\x80" or zipfile.is_zipfile(file)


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

"""One file from a URL, which goes on where a broken or killed attempt stopped.

pooch, torch.hub and torchvision start again from nothing. huggingface_hub resumes without If-Range,
so it could join two versions of a file for which no hash is published.
"""

import shutil
from http import HTTPStatus
from http.client import HTTPException, HTTPResponse
from pathlib import Path
from urllib.error import HTTPError
from urllib.request import Request, urlopen

from riskgen.errors import UserError
from riskgen.runtime.files import remove, write_text

TIMEOUT_SECONDS = 60


class Transfer:
    def __init__(self, url: str, output: Path) -> None:
        """Set up a transfer, which keeps what has arrived beside the output that it is for."""
        self._url, self._folder = url, output.with_name(f".arriving-{output.name}")
        self._part = self._folder / "part"
        # The server's ETag or date for the part, so that it is never joined to a newer file.
        self._version = self._folder / "version"

    def missing_bytes(self) -> int | None:
        try:
            with urlopen(Request(self._url, method="HEAD"), timeout=TIMEOUT_SECONDS) as response:
                length, version = response.headers["Content-Length"], _version_of(response)
        except (OSError, ValueError, HTTPException) as error:
            # A server may refuse HEAD and still send the file, as with a signed URL.
            if isinstance(error, HTTPError) and error.code != HTTPStatus.NOT_FOUND:
                return None
            raise self._failure(error) from None
        kept = self._kept()
        same = kept and version == self._version.read_text()
        return int(length) - (kept if same else 0) if length else None

    def finish(self, destination: Path) -> None:
        """Finish the transfer, trying again for as long as each try gets further."""
        before = self._kept()
        while not self._fetch_rest():
            if self._kept() <= before:
                raise UserError(f"{self._url} broke off before its end. Run again.")
            before = self._kept()
        self._part.replace(destination)
        remove(self._folder)

    def _kept(self) -> int:
        resumable = self._part.exists() and self._version.read_text()
        return self._part.stat().st_size if resumable else 0

    def _fetch_rest(self) -> bool:
        # From the last byte that is here: to ask for none at all would be an error.
        start, headers = max(self._kept() - 1, 0), {}
        if start:
            headers = {"Range": f"bytes={start}-", "If-Range": self._version.read_text()}
        try:
            with urlopen(Request(self._url, headers=headers), timeout=TIMEOUT_SECONDS) as response:
                if response.status != HTTPStatus.PARTIAL_CONTENT:
                    start = 0
                    remove(self._part)
                    write_text(self._version, _version_of(response))
                with self._part.open("ab") as stream:
                    stream.truncate(start)
                    shutil.copyfileobj(response, stream)
                return not response.length  # what was promised and did not come
        except (HTTPException, ConnectionError, TimeoutError):
            return False
        except (OSError, ValueError) as error:
            raise self._failure(error) from None

    def _failure(self, error: Exception) -> UserError:
        return UserError(
            f"{self._url} could not be downloaded ({error}). Fetch it yourself and give its path."
        )


def _version_of(response: HTTPResponse) -> str:
    """Return the file's strong ETag, or else its date.

    A weak ETag does not promise the same bytes, and If-Range does not take one.
    """
    tag = response.headers.get("ETag", "")
    return tag if tag and not tag.startswith("W/") else response.headers.get("Last-Modified", "")

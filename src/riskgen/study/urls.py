"""Keeps the tokens in a study's URLs out of its plan, and so out of every file that a run writes.

The whole address goes into the environment, which the job that downloads it inherits.
"""

import hashlib
import os
import re
from collections.abc import Mapping
from typing import Any
from urllib.parse import urlsplit, urlunsplit

from riskgen.errors import UserError

# It stands in a hidden address's fragment, and is the name of the variable that has the whole one.
VARIABLE = re.compile(r"RISKGEN_URL_[0-9a-f]{16}")


def hide_tokens(config: Mapping[str, Any]) -> dict[str, Any]:
    """Return the study with no password or query in the addresses of its downloads."""
    return {k: _hidden(v) if k in ("datasets", "diffusion") else v for k, v in config.items()}


def whole_url(url: str) -> str:
    bare, _, name = url.partition("#")
    if not VARIABLE.fullmatch(name):
        return url
    if name not in os.environ:
        raise UserError(f"riskgen does not store the token of {bare}. Set {name} to the whole URL.")
    return os.environ[name]


def _hidden(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: _hidden(each) for key, each in value.items()}
    if not isinstance(value, str) or not value.startswith(("https://", "http://")):
        return value
    try:
        parts = urlsplit(value)
    except ValueError:  # the download says what is wrong with it
        return value
    if VARIABLE.fullmatch(parts.fragment) or not (parts.query or "@" in parts.netloc):
        return value
    name = f"RISKGEN_URL_{hashlib.sha256(value.encode()).hexdigest()[:16]}"
    os.environ[name] = value
    return urlunsplit(
        parts._replace(netloc=parts.netloc.rpartition("@")[2], query="", fragment=name)
    )

"""Keeps tokens and the user's home folder out of what is passed on to others."""

import re
from pathlib import Path
from typing import Any

URL = re.compile(r"(\w+://)(?:[^/\s]*@)?([^\s?#]*)(?:[?#]\S*)?")


def without_secrets(value: Any) -> Any:
    """Return text, or JSON's nesting of it, with URLs bare and the home folder as `~`."""
    if isinstance(value, dict):
        return {without_secrets(key): without_secrets(each) for key, each in value.items()}
    if isinstance(value, list):
        return [without_secrets(each) for each in value]
    if not isinstance(value, str):
        return value
    text = URL.sub(r"\1\2", value)
    for home in {Path.home(), Path.home().resolve()} - {Path("/")}:
        text = re.sub(rf"(?<![\w./-]){re.escape(str(home))}(?![\w.-])", "~", text)
    return text

"""Models and methods that users define in files of their own."""

import importlib.util
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from unittest.mock import patch

from riskgen.errors import UserError, suggest

MODULE_PREFIX = "riskgen_user_"


def load_python(file: Path, attribute: str) -> Any:
    """Something defined in a user's file, which may import the files beside it."""
    spec = importlib.util.spec_from_file_location(MODULE_PREFIX + file.stem, file)
    if spec is None or spec.loader is None:
        raise UserError(f"{file} is not a Python file.")
    sys.path.insert(0, str(file.parent.resolve()))
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    if not hasattr(module, attribute):
        raise UserError(f"{file} defines no '{attribute}'. {suggest(attribute, vars(module))}")
    return getattr(module, attribute)


def place_in_user_code(error: Exception) -> str:
    places = [
        f" in {Path(frame.f_code.co_filename).name}, line {line}"
        for frame, line in traceback.walk_tb(error.__traceback__)
        if frame.f_globals.get("__name__", "").startswith(MODULE_PREFIX)
    ]
    return places[-1] if places else ""


@contextmanager
def files_read() -> Iterator[set[Path]]:
    """Collects the files that users' code opens and the folders that it lists, libraries' aside."""
    import safetensors.torch

    seen: set[Path] = set()
    listening, opener = True, safetensors.safe_open
    libraries = (sys.prefix, sys.base_prefix, "/proc", "/sys", "/dev", "/etc", "/usr")

    def note(name: object) -> None:
        if isinstance(name, str | Path) and not str(name).startswith(libraries):
            seen.add(Path(name))

    def hear(event: str, arguments: tuple[Any, ...]) -> None:
        heard = listening and event in ("open", "os.listdir", "os.scandir")
        if heard and "importlib" not in sys._getframe(1).f_code.co_filename:
            note(arguments[0])

    def safe_open(filename: Any, *arguments: Any, **options: Any) -> Any:
        note(filename)  # it opens files in Rust, which Python's audit does not hear
        return opener(filename, *arguments, **options)

    sys.addaudithook(hear)
    try:
        with (
            patch("safetensors.safe_open", safe_open),
            patch("safetensors.torch.safe_open", safe_open),
        ):
            yield seen
    finally:
        listening = False

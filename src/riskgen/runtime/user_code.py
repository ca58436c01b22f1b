"""Models and methods that users define in files of their own."""

import importlib.util
import sys
import traceback
from pathlib import Path
from typing import Any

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

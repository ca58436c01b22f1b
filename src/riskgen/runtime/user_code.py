"""Models and methods that users define in files of their own."""

import importlib.util
import sys
from pathlib import Path
from typing import Any

from riskgen.errors import UserError, suggest


def load_python(file: Path, attribute: str) -> Any:
    """Something defined in a user's file, which may import the files beside it."""
    spec = importlib.util.spec_from_file_location(f"riskgen_user_{file.stem}", file)
    if spec is None or spec.loader is None:
        raise UserError(f"{file} is not a Python file.")
    sys.path.insert(0, str(file.parent.resolve()))
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    if not hasattr(module, attribute):
        raise UserError(f"{file} defines no '{attribute}'. {suggest(attribute, vars(module))}")
    return getattr(module, attribute)

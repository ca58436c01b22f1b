"""Finds the Snakefile, scripts and profiles that belong to this copy of the package."""

from pathlib import Path

_PACKAGE = Path(__file__).parents[1]
# A wheel carries the workflow inside the package; a checkout has it beside src/.
CHECKOUT = _PACKAGE / "checkout" if (_PACKAGE / "checkout").exists() else _PACKAGE.parents[1]

"""Finds the images of a results folder in format 1, so that they need not be made again.

It keyed an image by the settings that were not defaults, and named it by its sample alone.
"""

from typing import Any

from riskgen.study.method_settings import MethodSettings

QUICK_STEPS = 8  # which the `fast` recipe named, where it now leaves them to the backbone


def former_identity(settings: MethodSettings) -> dict[str, Any]:
    changes = settings.changes
    return changes | {"steps": QUICK_STEPS} if changes.get("steps", 0) is None else changes

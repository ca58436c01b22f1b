"""Runs a method from a user's file, and stops at mistakes that would pass for a result."""

import re
from collections.abc import Callable
from pathlib import Path

from torch import Tensor

from riskgen.errors import UserError
from riskgen.methods.interface import Batch, Models
from riskgen.runtime.user_code import load_python
from riskgen.study.methods import OwnMethod


def checked_method(file: Path, name: str) -> Callable[[Batch, Models, OwnMethod], Tensor]:
    function, source = load_python(file, name), file.read_text("utf-8")

    def method(batch: Batch, models: Models, settings: OwnMethod) -> Tensor:
        images = function(batch, models, settings)
        if not isinstance(images, Tensor):
            raise UserError(f"{file}: {name} must return a tensor. It returned {images!r:.40}.")
        if not images.isfinite().all():
            raise UserError(f"{file}: {name} returned NaN or infinite pixels.")
        is_rgb = images.shape[1:2] == (3,)
        if is_rgb and ((images < -0.5) | (images > 1.5)).float().mean() > 0.05:
            raise UserError(f"{file}: {name} must return images on the scale from 0 to 1.")
        for key in settings.unread:
            # Where the file names it, a branch that this batch did not take may read it.
            if not re.search(rf"""[.'"]({re.escape(key)}|model_extra|model_dump)\b""", source):
                raise UserError(f"{file}: {name} never reads '{key}'. Correct or remove that key.")
        return images

    return method

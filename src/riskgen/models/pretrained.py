"""Loads a diffusers or transformers network from a folder."""

from pathlib import Path
from typing import Any

from riskgen.errors import UserError
from riskgen.runtime.files import weights_variant


def load_pretrained(model: Any, folder: Path) -> Any:
    """Load a network, and stop if a tensor is missing, where both libraries would only warn."""
    try:
        network, report = model.from_pretrained(
            folder, variant=weights_variant(folder), output_loading_info=True
        )
    except (OSError, ValueError, RuntimeError) as error:
        raise UserError(f"{folder} cannot be loaded as {model.__name__}: {error}") from None
    if missing := sorted(report["missing_keys"]):
        raise UserError(f"{folder} lacks {len(missing)} tensors, such as {missing[0]}.")
    return network

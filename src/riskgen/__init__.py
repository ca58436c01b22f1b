"""Find the images a classifier gets wrong. `attack` and `generate` are the Python API."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from riskgen.api import Result, attack, generate

__all__ = ["Result", "attack", "generate"]


def __getattr__(name: str) -> Any:
    # On demand, because the Snakefile imports this package and must not import torch.
    if name not in __all__:
        raise AttributeError(name)
    from riskgen import api

    return getattr(api, name)

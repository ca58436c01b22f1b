"""Runs TorchScript models. torch is dropping TorchScript, so its names are imported only for them.

They come from torch's private modules, since torch 2.16 has no public `torch.jit.load`.
"""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn


def is_scripted(module: nn.Module) -> bool:
    return any(each.__name__ == "ScriptModule" for each in type(module).__mro__)


def load_torchscript(file: Path, device: torch.device | str = "cpu") -> Any:
    from torch.jit._serialization import load

    with warnings.catch_warnings(action="ignore"):  # that TorchScript is deprecated
        return load(file, map_location=device)


@contextmanager
def interpreted() -> Iterator[None]:
    """Run TorchScript unoptimised, so that its operators can be recorded, and with usual errors."""
    from torch._C import JITException
    from torch.jit._fuser import optimized_execution

    try:
        with optimized_execution(False):
            yield
    except JITException as error:
        raise RuntimeError(str(error)) from None


class Scripted(nn.Module):
    """This wrapper gives a TorchScript file's module its images in the precision of its weights."""

    def __init__(self, file: Path) -> None:
        super().__init__()
        self.program, self._file, self._device = load_torchscript(file), file, torch.device("cpu")

    def move(self, device: torch.device) -> None:
        """Load the file again, as `to` misses the constants in its graph: all of a frozen model."""
        if device == self._device:
            return
        moved = load_torchscript(self._file, device)
        moved.load_state_dict(self.program.state_dict())
        for new, old in zip(moved.parameters(), self.program.parameters(), strict=True):
            new.requires_grad_(old.requires_grad)
        self.program, self._device = moved.train(self.training), device

    def forward(self, images: Tensor) -> Any:
        return self.program(images.to(next(self.parameters(), images).dtype))

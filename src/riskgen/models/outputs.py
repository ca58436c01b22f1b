"""Turns whatever a network returns into logits."""

import dataclasses
import math
import re
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode

aten = torch.ops.aten
SQUASHING = (aten.sigmoid, aten.softmax, aten._softmax)


def named_outputs(outputs: Any, images: int) -> dict[str, Tensor]:
    """Name each float tensor that has a row per image by its key or position; a bare one is ""."""
    return {
        name: tensor.reshape(images, -1)
        for name, tensor in _tensors(outputs, "")
        if tensor.is_floating_point() and tensor.numel() and tensor.numel() % images == 0
    }


def _tensors(outputs: Any, prefix: str) -> Iterator[tuple[str, Tensor]]:
    if isinstance(outputs, Tensor):
        yield prefix.removesuffix("."), outputs
        return
    if hasattr(outputs, "_asdict"):
        outputs = outputs._asdict()
    elif isinstance(outputs, list | tuple):
        outputs = dict(enumerate(outputs))
    elif dataclasses.is_dataclass(outputs) and not isinstance(outputs, Mapping):
        outputs = vars(outputs)
    if isinstance(outputs, Mapping):
        for key, value in outputs.items():
            yield from _tensors(value, f"{prefix}{key}.")


class Recording(TorchDispatchMode):
    """A recording keeps the first argument and the result of some operators.

    It sees where hooks cannot: functions that are no module, and the inside of TorchScript.
    """

    def __init__(self, operators: Collection[Any], wanted: Callable[[Tensor], bool]) -> None:
        super().__init__()
        self._operators, self._wanted = operators, wanted
        self.calls: list[tuple[Tensor, Any]] = []

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **kwargs or {})
        if func.overloadpacket in self._operators and self._wanted(args[0]):
            self.calls.append((args[0], result))
        return result


def logits_behind(probabilities_of: Callable[[], Tensor]) -> Tensor:
    """Return what entered the model's last sigmoid or softmax.

    A confident probability is exactly 0 or 1 and has no slope, so its logarithm serves only where
    that operator cannot be seen.
    """
    with Recording(SQUASHING, lambda scores: scores.squeeze().ndim <= 2) as recording:
        probabilities = probabilities_of()
    count, width = probabilities.shape
    calls = [call for call in recording.calls if call[0].numel() % width == 0]
    for last in reversed(range(len(calls))):
        # A fixed-batch export makes one call for each chunk.
        same = [call for call in calls[: last + 1] if call[0].shape == calls[last][0].shape]
        chunks = same[-math.ceil(count * width / calls[last][0].numel()) :]
        before, after = (
            torch.cat([each.reshape(-1, width) for each in side])[:count].float()
            for side in zip(*chunks, strict=True)
        )
        if after.equal(probabilities):
            return before
    both = torch.cat([1 - probabilities, probabilities], 1) if width == 1 else probabilities
    return (both + torch.finfo(both.dtype).tiny).log()


def ends_in_squashing(outputs: Tensor) -> bool:
    """Tell whether the last thing that happened to these values was a sigmoid or a softmax."""
    step = outputs.grad_fn
    while step and re.match(
        r"(Unsafe)?View|Reshape|(Uns|S)queeze|Select|Slice|Cat|ToCopy|Clone|Rsub|Alias", step.name()
    ):
        step = step.next_functions[0][0]
    return step is not None and step.name().startswith(("Sigmoid", "Softmax"))

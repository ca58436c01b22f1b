"""Reads the files that torch saved before 1.6, which torch itself now loads only by running them.

Such a file holds five pickles, and then each storage as a count of values and their bytes.
"""

import pickle
from collections import OrderedDict
from pathlib import Path
from typing import IO, Any

import torch
from torch import Tensor

MAGIC_NUMBER = 0x1950A86A20F9469CFC6C
STORAGES = {
    "DoubleStorage": torch.float64,
    "FloatStorage": torch.float32,
    "HalfStorage": torch.float16,
    "BFloat16Storage": torch.bfloat16,
    "LongStorage": torch.int64,
    "IntStorage": torch.int32,
    "ShortStorage": torch.int16,
    "CharStorage": torch.int8,
    "ByteStorage": torch.uint8,
    "BoolStorage": torch.bool,
}


class _TensorsOnly(pickle.Unpickler):
    """This unpickler builds tensors and plain values, and refuses any other class or function."""

    def __init__(self, stream: IO[bytes], most_bytes: int) -> None:
        super().__init__(stream, encoding="utf-8")
        self.storages: dict[str, Tensor] = {}
        self._bytes_left = most_bytes

    def find_class(self, module: str, name: str) -> Any:
        if (module, name) == ("collections", "OrderedDict"):
            return OrderedDict
        if module in ("torch", "torch.cuda") and name in STORAGES:
            return STORAGES[name]
        if module == "torch._utils" and name in ("_rebuild_tensor", "_rebuild_tensor_v2"):
            return lambda values, offset, size, stride, *_: values.as_strided(size, stride, offset)
        if (module, name) == ("torch._utils", "_rebuild_parameter"):
            return lambda tensor, *_: tensor
        raise pickle.UnpicklingError(f"Unsupported global: GLOBAL {module}.{name}")

    def persistent_load(self, saved: Any) -> Tensor:
        _, dtype, key, _, count, view = saved
        if key not in self.storages:
            self._bytes_left -= count * dtype.itemsize
            if self._bytes_left < 0:
                raise EOFError
            self.storages[key] = torch.empty(count, dtype=dtype)
        if view is not None:
            raise ValueError("it has storage views, which torch dropped in 0.4")
        return self.storages[key]


def read_old_checkpoint(path: Path) -> Any:
    with path.open("rb") as stream:

        def next_pickle() -> tuple[Any, dict[str, Tensor]]:
            reader = _TensorsOnly(stream, path.stat().st_size)
            try:
                return reader.load(), reader.storages
            except (TypeError, AttributeError) as error:
                raise pickle.UnpicklingError(error) from None

        if next_pickle()[0] != MAGIC_NUMBER:
            raise ValueError("torch.save did not write it")
        _version, _system, (content, storages), (keys, _) = (next_pickle() for _ in range(4))
        if set(keys) != set(storages):
            raise ValueError("it lacks the values of some tensors")
        for key in keys:
            values = storages[key].view(torch.uint8).numpy()
            if len(stream.read(8)) + stream.readinto(values.data) != 8 + len(values):
                raise EOFError
    return content

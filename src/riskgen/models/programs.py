"""Loads the `export:` form, whose files hold a model's code along with its weights."""

import mmap
import os
import re
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from riskgen.errors import UserError
from riskgen.models.checkpoints import program_format
from riskgen.models.class_names import declared_in
from riskgen.models.declared import Declared
from riskgen.models.outputs import named_outputs
from riskgen.models.torchscript import Scripted

USUAL_SIZE = (224, 224)
ONNX_TYPES = {"float": np.float32, "float16": np.float16, "double": np.float64, "uint8": np.uint8}
# How protobuf writes a tensor's entry {key: "location", value: ...}, up to the value's length.
ONNX_LOCATION = re.compile(rb"\x0a\x08location\x12([\x00-\x7f]|[\x80-\xff][\x00-\x7f])")


def load_program(
    file: Path, given_size: tuple[int, int] | None = None
) -> tuple[nn.Module, Declared]:
    kind = program_format(file)
    if kind is None:
        raise UserError(
            f"{file} is no torch.export, TorchScript or ONNX file. If it holds weights or a "
            "pickled model, give it as `weights`, and name its architecture as `model`."
        )
    program: Exported | Onnx
    if kind == "TorchScript":
        return Scripted(file), Declared()
    program = Onnx(file) if kind == "ONNX" else Exported(torch.export.load(file), file)
    height, width = program.sides
    size = (height, width) if height and width else None
    scale = ([0.0] * 3, [1 / 255] * 3) if getattr(program, "takes_bytes", False) else (None, None)
    declared = Declared(size, size and min(size), "bilinear", *scale)
    if isinstance(program, Onnx):
        names = program.class_names(size or given_size or USUAL_SIZE)
        declared = replace(declared, class_names=names, scores_by_name=program.gives_map)
    return program, declared


def external_weights(file: Path) -> list[Path]:
    """List the files in which an ONNX model keeps weights, which ONNX Runtime does not tell."""
    names = set()
    with file.open("rb") as stream, mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ) as model:
        for entry in ONNX_LOCATION.finditer(model):
            length = sum(byte % 128 << 7 * place for place, byte in enumerate(entry[1]))
            names.add(os.fsdecode(model[entry.end() : entry.end() + length]))
    # The model's metadata is written in the same way, and its "location" need be no file.
    return sorted(filter(os.path.isfile, (file.parent / name for name in names)))


def _in_chunks(run: Callable[[Tensor], Any], images: Tensor, size: int | None) -> Any:
    """Run a program that was exported for one batch size on a batch of any size."""
    size = size or len(images)
    padding = images[:1].expand(-len(images) % size, -1, -1, -1)
    chunks = torch.cat([images, padding]).contiguous().split(size)
    parts = [named_outputs(run(chunk), size) for chunk in chunks]
    joined = {name: torch.cat([part[name] for part in parts])[: len(images)] for name in parts[0]}
    return joined.get("", joined)


def _fixed(shape: Any, file: Path) -> list[int | None]:
    if len(shape) != 4:
        raise UserError(f"{file} takes inputs of shape {list(shape)}, not batches of images.")
    return [side if isinstance(side, int) else None for side in shape]


class Exported(nn.Module):
    """This module runs a program from torch.export."""

    def __init__(self, exported: torch.export.ExportedProgram, file: Path) -> None:
        super().__init__()
        for node in exported.graph.nodes:
            # The flag that says "training" is the sixth argument of one and the third of the other.
            flag = {"aten.batch_norm.default": 5, "aten.dropout.default": 2}.get(str(node.target))
            if flag and node.args[flag]:
                raise UserError(f"{file} was exported in training mode. Call eval(), then export.")
        inputs = exported.graph_signature.user_inputs
        example = next(node for node in exported.graph.nodes if node.name in inputs).meta["val"]
        self.batch_size, _, *self.sides = _fixed(example.shape, file)
        self.exported, self.input_type = exported, example.dtype
        # Unflattened, the program has its layers again, which Grad-CAM needs.
        self.program = torch.export.unflatten(exported)

    def move(self, device: torch.device) -> None:
        """Move the program, since `to` would miss the devices that are written into its graph."""
        from torch.export.passes import move_to_device_pass

        weights = self.program.state_dict()
        self.program = torch.export.unflatten(move_to_device_pass(self.exported, device))
        self.program.load_state_dict(weights)

    def forward(self, images: Tensor) -> Any:
        return _in_chunks(self.program, images.to(self.input_type), self.batch_size)


class Onnx(nn.Module):
    """This module runs an ONNX model with ONNX Runtime, on the CPU."""

    def __init__(self, file: Path) -> None:
        super().__init__()
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = torch.get_num_threads()
        self.session = onnxruntime.InferenceSession(file, options, ["CPUExecutionProvider"])
        if len(inputs := self.session.get_inputs()) != 1:
            raise UserError(f"{file} takes {len(inputs)} inputs. It must take only the images.")
        self.input = inputs[0]
        if (kind := self.input.type.removeprefix("tensor(").rstrip(")")) not in ONNX_TYPES:
            raise UserError(f"{file} takes {self.input.type}, not images as floats or bytes.")
        self.input_type, self.takes_bytes = ONNX_TYPES[kind], kind == "uint8"
        self.batch_size, *rest = _fixed(self.input.shape, file)
        # As in models that come from TensorFlow.
        self.channels_last = rest[2] in (1, 3) and rest[0] not in (1, 3)
        self.sides = rest[:2] if self.channels_last else rest[1:]
        self._channels = rest[2 if self.channels_last else 0] or 3
        self.gives_map = any("map(" in each.type for each in self.session.get_outputs())

    def class_names(self, size: tuple[int, int]) -> list[str] | None:
        """Return the keys of its map of scores, which only a run shows, or else its metadata's.

        A model that gives its scores as a tensor too is read from that, in the file's own order.
        """
        if self.gives_map:
            blank = torch.zeros(self.batch_size or 1, self._channels, *size)
            results = self._results(blank)
            keys = sorted(next(filter(None, map(_maps, results)))[0])
            if not any(
                _is_floats(each) and each.size == len(blank) * len(keys) for each in results
            ):
                return list(map(str, keys))
            self.gives_map = False
        return declared_in(self.session.get_modelmeta().custom_metadata_map)

    def forward(self, images: Tensor) -> Any:
        if images.requires_grad:
            raise UserError(
                "An ONNX model gives no gradients. Use a method that needs none, such as `square`, "
                "or give the PyTorch model that it was exported from."
            )
        return _in_chunks(self._run, images, self.batch_size)

    def _run(self, images: Tensor) -> dict[str, Tensor]:
        found = {}
        for output, values in zip(self.session.get_outputs(), self._results(images), strict=True):
            if self.gives_map:
                rows = [[row[key] for key in sorted(row)] for row in _maps(values)]
                values = np.array(rows, np.float32) if rows else None
            if _is_floats(values):
                found[output.name] = torch.from_numpy(values).to(images.device)
        return found

    def _results(self, images: Tensor) -> list[Any]:
        pixels = images.round().clamp(0, 255) if self.takes_bytes else images
        pixels = pixels.permute(0, 2, 3, 1) if self.channels_last else pixels
        feed = {self.input.name: np.ascontiguousarray(pixels.cpu().numpy(), self.input_type)}
        try:
            return self.session.run(None, feed)
        except Exception as error:  # its errors share no base class but this
            raise RuntimeError(str(error)) from None


def _is_floats(result: Any) -> bool:
    return isinstance(result, np.ndarray) and result.dtype.kind == "f"


def _maps(result: Any) -> list[dict[Any, float]]:
    """Return a ZipMap's output, which maps each class to its score for each image, or nothing."""
    rows = result if isinstance(result, list) else [result]
    return [row for row in rows if isinstance(row, dict)]

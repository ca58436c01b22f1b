"""Runs a method over many samples, for the workflow's shards and the Python API alike."""

import importlib
import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from riskgen.errors import UserError
from riskgen.methods.compiling import CompiledIfLong
from riskgen.methods.interface import Batch, Models
from riskgen.methods.own import checked_method
from riskgen.runtime.devices import Hardware, in_batches
from riskgen.runtime.noise import Noise
from riskgen.runtime.tensors import to_pixels
from riskgen.runtime.user_code import load_python
from riskgen.sources.interface import Chooser, Photos
from riskgen.study.experiments import MethodRow


class Samples(NamedTuple):
    ids: Sequence[str]
    labels: Sequence[int]
    prompts: Sequence[str]
    inputs: Callable[[Sequence[int]], Tensor]  # of the samples at these positions

    @classmethod
    def chosen(
        cls, ids: dict[int, list[str]], prompts: dict[int, str], choose: Chooser, pool: Photos
    ) -> "Samples":
        """Return the samples with these ids for each label, held in memory."""
        inputs = torch.cat([choose(label, own).inputs(pool) for label, own in ids.items()])
        labels = [label for label, own in ids.items() for _ in own]
        flat = [each for own in ids.values() for each in own]
        return cls(flat, labels, [prompts[k] for k in labels], lambda at: inputs[list(at)])


class Proposed(NamedTuple):
    positions: Sequence[int]
    pixels: np.ndarray
    seconds: float  # an image
    zero_gradients: list[int]
    undefined_gradients: bool  # in some pixels of the batch
    notes: list[dict[str, Any]]


def batch_of(samples: Samples, positions: Sequence[int], seed: int, hardware: Hardware) -> Batch:
    return Batch.of(
        samples.inputs(positions).to(hardware.device),
        torch.tensor([samples.labels[i] for i in positions], device=hardware.device),
        [samples.prompts[i] for i in positions],
        Noise.of(seed, [samples.ids[i] for i in positions], hardware.device),
    )


def working_size(row: MethodRow, models: Models, samples: Samples) -> tuple[int, int]:
    """Return the size of picture, in memory terms, that decides the batch size."""
    first, sizes = samples.inputs([0]), []
    own = (first.shape[2], first.shape[3]) if first.ndim == 4 else None
    if row.info.backbone:
        side = row.settings.model_dump().get("size") or models.backbone.size
        height, width = (
            own if own and not {"prompts", "text"} & row.backbone_needs else (side, side)
        )
        sizes.append((models.backbone.memory * height, models.backbone.memory * width))
    elif own:
        sizes.append(own)
    if row.settings.uses_target:
        sizes += [each.working_size for each in models.guides]
    return max(sizes)


def method_function(row: MethodRow) -> Callable[[Batch, Models, Any], Tensor]:
    module, _, name = row.info.function.rpartition(":")
    if row.file:
        return torch.no_grad()(checked_method(row.file, name))
    function = getattr(importlib.import_module(f"riskgen.methods.{module}"), name)
    if row.loss:
        function = partial(function, loss=load_python(*row.loss))
    return torch.no_grad()(function)


def propose(
    row: MethodRow,
    models: Models,
    samples: Samples,
    positions: Sequence[int],
    seed: int,
    hardware: Hardware,
) -> Iterator[Proposed]:
    method, settings = method_function(row), row.settings

    def work(chosen: Sequence[int]) -> Proposed:
        batch = batch_of(samples, chosen, seed, hardware)
        started = time.perf_counter()
        images = _checked(method(batch, models, settings), batch, row)
        mended = [each.had_undefined_gradients() for each in models.guides]
        batch.check_gradients()
        # Copying the pixels to the host waits for the device, so the time is complete.
        pixels = to_pixels(images)
        seconds = (time.perf_counter() - started) / len(chosen)
        zeros = batch.zero_gradients.tolist()
        return Proposed(chosen, pixels, seconds, zeros, any(mended), batch.notes)

    size = hardware.batch_size(working_size(row, models, samples))
    # A method of the user's may hook into the networks, which compiled code would not notice.
    if row.file or not row.info.backbone:
        return in_batches(positions, size, work)
    each_batch = CompiledIfLong(work, len(positions), models.backbone, hardware.device)
    return in_batches(positions, size, each_batch)


def _checked(images: Tensor, batch: Batch, row: MethodRow) -> Tensor:
    shape = tuple(images.shape)
    size = batch.inputs.shape[2:] if row.info.kind == "attack" else shape[-2:]
    if shape != (len(batch), 3, *size):
        raise UserError(
            f"{row.method} must return a tensor (N, 3, H, W) with an image for each of its "
            f"{len(batch)} samples, an attack's at the size of its sources. It returned {shape}."
        )
    return images

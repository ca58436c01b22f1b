"""Runs a method over many samples, for the workflow's shards and the Python API alike."""

import time
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from riskgen.methods.interface import Batch, Models, method_function
from riskgen.runtime.devices import Hardware, in_batches
from riskgen.runtime.noise import Noise
from riskgen.runtime.tensors import to_pixels
from riskgen.study.config import MethodRow


class Samples(NamedTuple):
    ids: Sequence[str]
    labels: Sequence[int]
    prompts: Sequence[str]
    inputs: Callable[[Sequence[int]], Tensor]  # of the samples at these positions


class Proposed(NamedTuple):
    positions: Sequence[int]
    pixels: np.ndarray
    seconds: float  # an image
    zero_gradients: list[int]


def batch_of(samples: Samples, positions: Sequence[int], seed: int, hardware: Hardware) -> Batch:
    return Batch.of(
        samples.inputs(positions).to(hardware.device),
        torch.tensor([samples.labels[i] for i in positions], device=hardware.device),
        [samples.prompts[i] for i in positions],
        Noise.of(seed, [samples.ids[i] for i in positions], hardware.device),
    )


def working_size(row: MethodRow, models: Models, samples: Samples) -> tuple[int, int]:
    """The size of picture, in memory terms, that decides the batch size."""
    if row.info.backbone == "unclip":
        sizes = [(row.settings.model_dump()["size"] or models.unclip.size,) * 2]
    else:
        *_, height, width = samples.inputs([0]).shape
        # A pixel DDPM keeps about four times the activations of a classifier or a decoder.
        sizes = [(2 * height, 2 * width) if row.info.backbone else (height, width)]
    if row.settings.uses_target:
        sizes.append(models.classifier.view.size)
    return max(sizes)


def propose(
    row: MethodRow,
    models: Models,
    samples: Samples,
    positions: Sequence[int],
    seed: int,
    hardware: Hardware,
) -> Iterator[Proposed]:
    method, settings = method_function(row.method), row.settings

    def work(chosen: Sequence[int]) -> Proposed:
        batch = batch_of(samples, chosen, seed, hardware)
        started = time.perf_counter()
        # Copying the pixels to the host waits for the device, so the time is complete.
        pixels = to_pixels(method(batch, models, settings))
        seconds = (time.perf_counter() - started) / len(chosen)
        return Proposed(chosen, pixels, seconds, batch.zero_gradients.tolist())

    return in_batches(positions, hardware.batch_size(working_size(row, models, samples)), work)

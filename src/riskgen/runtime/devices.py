"""The device, precision and batch size of a job."""

import logging
import platform
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import nn

from riskgen.errors import UserError
from riskgen.runtime.cuda import cuda_fault, no_device
from riskgen.runtime.gpus import visible_gpus
from riskgen.study.config import Compute

log = logging.getLogger(__name__)

# Below this many weights a network gains nothing from a lower precision on a CPU.
CPU_BFLOAT16_WEIGHTS = 10_000_000
# From this many, a second copy of the weights in another layout costs more than it saves.
UNCOPIED_WEIGHTS = 50_000_000
CPU_BATCH_PIXELS = 2**18
GPU_BYTES_PER_PIXEL = 2**14
MAX_BATCH = {"cpu": 32, "mps": 64, "cuda": 512}
# A batch that is too large, in the plain RuntimeErrors of the CPU, MPS, cuBLAS, cuDNN and kernels.
TOO_LARGE = (
    *("out of memory", "can't allocate memory"),
    *("ALLOC_FAILED", "unable to find an engine", "INT_MAX"),
)


@dataclass(frozen=True)
class Hardware:
    device: torch.device
    settings: Compute

    @classmethod
    def of(cls, settings: Compute) -> "Hardware":
        name = _device_for(settings.device)
        if name == "cuda":
            # Convolutions default to TF32, whose error can flip an image near the boundary.
            torch.backends.cudnn.allow_tf32 = False
        hardware = cls(torch.device(name), settings)
        log.info("Computing on %s", hardware.name)
        return hardware

    @property
    def name(self) -> str:
        if self.device.type == "cuda":
            return torch.cuda.get_device_name()
        if self.device.type == "mps":
            return "Apple MPS"
        processor = torch.cpu.get_capabilities().get("cpu_name") or platform.machine()
        return f"{processor} CPU, {torch.get_num_threads()} threads"

    def dtype(self, network: nn.Module) -> torch.dtype:
        """Return the precision of a diffusion network or an encoder. All else stays in float32."""
        if self.settings.precision != "auto":
            return getattr(torch, self.settings.precision)
        if self.device.type == "cuda":
            native = torch.cuda.is_bf16_supported(including_emulation=False)
            return torch.bfloat16 if native else torch.float16
        features = torch.cpu.get_capabilities()
        native = self.device.type == "cpu" and bool(
            features.get("avx512_bf16") or features.get("amx_bf16")
        )
        return torch.bfloat16 if native and _is_large(network) else torch.float32

    def suits_int8(self, network: nn.Module) -> bool:
        """Tell whether this network should compute in 8-bit integers here.

        oneDNN's integer products are quick from AVX2 on. AMX makes bfloat16 as quick.
        """
        if self.settings.precision != "auto" or self.device.type != "cpu":
            return False
        features = torch.cpu.get_capabilities()
        quick = features.get("avx2") and not features.get("amx_bf16")
        return bool(quick) and torch.backends.mkldnn.is_available() and _is_large(network)

    def frozen(self, network: nn.Module) -> Any:
        """Put a network on the device for sampling, in the working precision and a quick layout."""
        network.eval().requires_grad_(False)
        dtype = self.dtype(network)
        in_place = self.device.type == "cpu" and {w.dtype for w in network.parameters()} == {dtype}
        if in_place and _is_large(network, UNCOPIED_WEIGHTS):
            return network  # whose weights are still mapped from their file
        # nn.Module's own `to`: diffusers' override only adds a warning about float32 modules.
        nn.Module.to(network, self.device, dtype)
        return nn.Module.to(network, memory_format=quick_layout(self.device))

    def batch_size(self, size: tuple[int, int]) -> int:
        if self.settings.batch_size:
            return self.settings.batch_size
        budget = CPU_BATCH_PIXELS
        if self.device.type == "cuda":
            # The driver counts as used what torch only keeps for its next tensors.
            cached = torch.cuda.memory_reserved() - torch.cuda.memory_allocated()
            budget = (torch.cuda.mem_get_info()[0] + cached) // GPU_BYTES_PER_PIXEL
        return max(1, min(MAX_BATCH[self.device.type], budget // (size[0] * size[1])))


def quick_layout(device: torch.device) -> torch.memory_format:
    """Return channels-last, except where some layers' gradients are wrong in it.

    Those are pytorch's issues 188344 on CUDA, and 175189 and 175190 on MPS.
    """
    is_faulty = device.type == "mps" or (device.type == "cuda" and torch.__version__ < "2.14")
    return torch.contiguous_format if is_faulty else torch.channels_last


def _is_large(network: nn.Module, least: int = CPU_BFLOAT16_WEIGHTS) -> bool:
    return sum(weight.numel() for weight in network.parameters()) >= least


def _device_for(asked: str) -> str:
    if asked in ("auto", "cuda"):
        if not (fault := cuda_fault()):
            return "cuda"
        if asked == "cuda":
            raise UserError(fault)
        # Only outside a run, whose jobs ask for their card by name.
        if visible_gpus():
            log.warning("Computing on the CPU. %s", fault)
        return "mps" if torch.mps.is_available() else "cpu"
    if asked == "mps" and not torch.mps.is_available():
        raise UserError(no_device(asked))
    return asked


def in_batches[Item, Result](
    items: Sequence[Item], size: int, work: Callable[[Sequence[Item]], Result]
) -> Iterator[Result]:
    """Run `work` on each batch. One that does not fit in memory is halved and tried again."""
    start = 0
    while start < len(items):
        batch = items[start : start + size]
        try:
            result = work(batch)
        except (RuntimeError, MemoryError) as error:
            if not _is_out_of_memory(error):
                raise
            if len(batch) == 1:
                raise UserError(
                    "One image does not fit in memory. Use a larger device or lower `size`."
                ) from error
            size = len(batch) // 2
            log.warning("Out of memory; going on with batches of %d", size)
            continue
        yield result
        start += len(batch)


def _is_out_of_memory(error: Exception) -> bool:
    worded = any(words in str(error) for words in TOO_LARGE)
    return worded or isinstance(error, torch.OutOfMemoryError | MemoryError)

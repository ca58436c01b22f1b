"""Runs an unconditional pixel DDPM. Samples are on [-1, 1]; level t is 0 (clean) to 1000."""

import math
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import torch
import torch.nn.functional as F
from diffusers import DDPMScheduler, UNet2DModel
from diffusers.models.attention_processor import Attention
from torch import Tensor

from riskgen.errors import UserError
from riskgen.models.backbone import Backbone, Quick
from riskgen.models.pretrained import load_pretrained
from riskgen.models.schedule import Denoiser, Estimate, Schedule, Step, evenly_from, steps_through
from riskgen.runtime.devices import Hardware, quick_layout
from riskgen.runtime.noise import Noise


def to_signed(images: Tensor) -> Tensor:
    return images * 2 - 1


def to_unit(samples: Tensor) -> Tensor:
    return (samples + 1) / 2


class Ddpm(Backbone):
    # With no decoder to smooth them, pushes need more retakes and a wider margin to last.
    quick = Quick(steps=6, push=0.027, retakes=2, stop_below=1e-4)
    strength, memory = 0.15, 2

    def __init__(self, folder: Path, hardware: Hardware) -> None:
        # Google's repositories keep both parts at the top; diffusers saves each in a folder.
        def part(name: str) -> Path:
            return folder / name if (folder / name).is_dir() else folder

        self.unet = hardware.frozen(load_pretrained(UNet2DModel, part("unet")))
        scheduler = DDPMScheduler.from_pretrained(part("scheduler"))
        self.schedule = Schedule(
            scheduler.alphas_cumprod.tolist(), scheduler.config.prediction_type
        )
        self.signal = [1.0, *self.schedule.signals]
        self._multiple = 2 ** (len(self.unet.config.block_out_channels) - 1)
        self.size = self.unet.config.sample_size

    def steps(self, count: int, strength: float = 1.0) -> list[Step]:
        signals = self.schedule.signals
        return steps_through(evenly_from(strength, count, len(signals)), signals, 1.0)

    def chain(self, t: int) -> list[Step]:
        """Return every ancestral step from level t down."""
        steps = steps_through([*reversed(range(t))], self.schedule.signals, 1.0)
        return [step.ancestral() for step in steps]

    def latent_shape(self, size: int | None) -> tuple[int, int, int]:
        return 3, size or self.size, size or self.size

    def condition_for(self, prompts: list[str], inputs: Tensor, noise: Noise) -> None:
        return None

    def denoiser(
        self, condition: None = None, cfg: float | None = None, cfg_from: int = 0
    ) -> Denoiser:
        return lambda sample, step: self.estimate(sample, step.timestep + 1)

    def encode(self, images: Tensor) -> Tensor:
        return to_signed(images)

    def decode(self, latents: Tensor) -> Tensor:
        return to_unit(latents)

    def noised(self, clean: Tensor, t: int, noise: Tensor) -> Tensor:
        return Estimate(clean, noise).at(self.signal[t])

    def estimate(self, sample: Tensor, t: int) -> Estimate:
        output = self.unprompted(sample, torch.full((1,), t - 1, device=sample.device))
        return Estimate.from_output(sample, output, self.signal[t], self.schedule.prediction)

    def unprompted(self, latents: Tensor, timesteps: Tensor) -> Tensor:
        height, width = latents.shape[2:]
        padding = (0, -width % self._multiple, 0, -height % self._multiple)
        # A mirror image cannot be wider than the image.
        mode = "reflect" if padding[1] < width and padding[3] < height else "replicate"
        padded = F.pad(latents, padding, mode) if any(padding) else latents
        padded = padded.to(self.unet.dtype, memory_format=quick_layout(padded.device))
        # OpenAI's model has three more channels, for a learned variance that no method uses.
        return self.unet(padded, timesteps).sample[:, :3, :height, :width].float()

    def is_far_smaller_than(self, sample: Tensor) -> bool:
        """Tell whether to use tiles: from twice its own size, attention costs the network most."""
        return isinstance(self.size, int) and min(sample.shape[2:]) >= 2 * self.size

    def estimate_in_tiles(self, sample: Tensor, t: int, offset: int = 0) -> Estimate:
        """Denoise tiles of the network's size, on a grid `offset` pixels before the corner."""
        side, (count, _, height, width) = self.size, sample.shape
        padding = (offset, -(width + offset) % side, offset, -(height + offset) % side)
        padded = F.pad(sample, padding, "reflect")
        tiles = F.unfold(padded, side, stride=side).transpose(1, 2).reshape(-1, 3, side, side)
        columns = self.estimate(tiles, t).noise.reshape(count, -1, 3 * side * side).transpose(1, 2)
        noise = F.fold(columns, (padded.shape[2], padded.shape[3]), side, stride=side)
        noise = noise[:, :, offset : offset + height, offset : offset + width]
        return Estimate.from_noise(sample, noise, self.signal[t])

    def reverse(self, estimate: Estimate, t: int, noise: Tensor) -> Tensor:
        """Take one step of `chain`, for a method that walks it itself."""
        step = Step(t - 1, self.signal[t], self.signal[t - 1])
        return estimate.after(step.ancestral(), lambda _: noise)

    @contextmanager
    def attention(self, blocks: str | None) -> Iterator[list[Tensor]]:
        """Collect, for each self-attention layer that runs, how much each position is attended to.

        The layers keep their fused kernel, which never forms the weights, so these are recomputed.
        """
        maps: list[Tensor] = []

        def record(layer: Attention, inputs: tuple[Tensor, ...]) -> None:
            grid = inputs[0].detach()
            tokens = layer.group_norm(grid).flatten(2).transpose(1, 2)
            query, key = (
                projection(tokens).unflatten(2, (layer.heads, -1)).transpose(1, 2).float()
                for projection in (layer.to_q, layer.to_k)
            )
            weights = (query @ key.transpose(2, 3) / math.sqrt(key.shape[3])).softmax(3)
            maps.append(weights.mean((1, 2)).view(len(grid), 1, *grid.shape[2:]))

        within = self.unet.mid_block if blocks == "mid" else self.unet
        layers = (
            [each for each in within.modules() if isinstance(each, Attention)] if blocks else []
        )
        if blocks and not layers:
            raise UserError("This DDPM has no attention. Set `attention_channels: none`.")
        with ExitStack() as hooks:
            for layer in layers:
                hooks.enter_context(layer.register_forward_pre_hook(record))
            yield maps

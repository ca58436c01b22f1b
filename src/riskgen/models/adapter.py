"""Defines the small network that makes a frozen diffusion model take an image embedding."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from diffusers.models.embeddings import get_timestep_embedding
from diffusers.models.resnet import ResnetBlock2D
from torch import Tensor, nn

from riskgen.study.adapters import EMBEDDING_WIDTH

TIME_WIDTH, HIDDEN_WIDTHS, RANK = 64, (512, 128), 8


def image_condition(embeds: Tensor) -> Tensor:
    """Return the condition that asks for an image with this embedding. Zeros ask for any image."""
    return torch.cat([embeds, torch.ones_like(embeds[:, :1]), torch.zeros_like(embeds[:, :1])], 1)


def class_condition(means: Tensor) -> Tensor:
    """Return the condition that asks for any image of the class with this mean embedding."""
    return torch.cat([means, torch.zeros_like(means[:, :1]), torch.ones_like(means[:, :1])], 1)


class LowRank(nn.Module):
    """A low-rank update (LoRA) is added to a frozen convolution's output. It starts at zero."""

    def __init__(self, frozen: Any) -> None:
        super().__init__()
        self.down = nn.Conv2d(frozen.in_channels, RANK, frozen.kernel_size, bias=False).weight
        self.up = nn.Parameter(torch.zeros(frozen.out_channels, RANK, 1, 1))

    def forward(self, frozen: Any, inputs: tuple[Tensor], output: Tensor) -> Tensor:
        narrow = F.conv2d(inputs[0], self.down.to(output.dtype), padding=frozen.padding)
        return output + F.conv2d(narrow, self.up.to(output.dtype))


class Adapter(nn.Module):
    """An adapter changes every residual block of a U-Net in two ways, both of which start at zero.

    The condition scales and shifts each channel (FiLM), and low-rank updates learn the domain.
    """

    def __init__(self, unet: nn.Module) -> None:
        super().__init__()
        # In a plain list, so that the frozen weights are neither trained nor saved.
        self._blocks: list[Any] = [each for each in unet.modules() if type(each) is ResnetBlock2D]
        self._convolutions = [conv for each in self._blocks for conv in (each.conv1, each.conv2)]
        self._widths = [2 * each.norm2.num_channels for each in self._blocks]
        wide, narrow = HIDDEN_WIDTHS
        last = nn.Linear(narrow, sum(self._widths))
        nn.init.zeros_(last.weight)
        nn.init.zeros_(last.bias)
        first = nn.Linear(EMBEDDING_WIDTH + 2 + TIME_WIDTH, wide)
        self.film = nn.Sequential(first, nn.SiLU(), nn.Linear(wide, narrow), nn.SiLU(), last)
        self.updates = nn.ModuleList(map(LowRank, self._convolutions))

    @contextmanager
    def steering(self, conditions: Tensor, timesteps: Tensor) -> Iterator[None]:
        """Within this block, the U-Net follows these conditions, one for each sample."""
        time = get_timestep_embedding(timesteps, TIME_WIDTH).expand(len(conditions), -1)
        changes = self.film(torch.cat([conditions, time], 1)).split(self._widths, 1)
        with ExitStack() as hooks:
            for block, change in zip(self._blocks, changes, strict=True):
                hooks.enter_context(block.norm2.register_forward_hook(partial(_modulated, change)))
            for convolution, update in zip(self._convolutions, self.updates, strict=True):
                hooks.enter_context(convolution.register_forward_hook(update))
            yield


def _modulated(change: Tensor, _layer: nn.Module, _inputs: object, output: Tensor) -> Tensor:
    scale, shift = change[:, :, None, None].to(output.dtype).chunk(2, 1)
    return torch.addcmul(shift, output, 1 + scale)

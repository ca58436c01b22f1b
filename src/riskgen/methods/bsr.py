"""BSR (Wang et al. 2024): MI-FGSM on copies of the image whose blocks are shuffled and rotated."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from riskgen.methods.gradient_attacks import with_momentum
from riskgen.methods.gradients import gradient, unit
from riskgen.methods.interface import Batch, Models
from riskgen.methods.targets import cross_entropy
from riskgen.runtime.noise import Noise
from riskgen.runtime.resampling import resampled
from riskgen.study.attacks import Bsr


class Cuts(NamedTuple):
    """Cuts say how a length is cut into parts, which are then put in another order."""

    shares: Tensor  # (..., parts), summing to 1
    order: Tensor  # which part comes first, second and so on

    @classmethod
    def drawn(cls, noise: Noise, *shape: int) -> "Cuts":
        lengths = 1 + noise.uniform(*shape)  # so no part is more than twice another
        return cls(lengths / lengths.sum(-1, keepdim=True), noise.uniform(*shape).argsort(-1))

    def origins(self, length: int) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """Return each resulting pixel's part, its old place, and that part's start and end."""
        ends = (self.shares.cumsum(-1) * length).round()
        sizes = ends.diff(prepend=torch.zeros_like(ends[..., :1]))
        new_ends = sizes.gather(-1, self.order).cumsum(-1)
        places = torch.arange(length, device=ends.device)
        slot = (places[:, None] >= new_ends[..., None, :]).sum(-1)
        part = self.order.gather(-1, slot)
        end = ends.gather(-1, part)
        return part, places + end - new_ends.gather(-1, slot), end - sizes.gather(-1, part), end


class Layout(NamedTuple):
    """A layout cuts an image into strips, rotates each about its centre, then cuts its blocks."""

    upright: Tensor  # (N,), whether the strips are columns
    strips: Cuts  # (N, strips)
    angles: Tensor  # (N, strips), in radians
    blocks: Cuts  # (N, strips, blocks)

    @classmethod
    def drawn(cls, noise: Noise, settings: Bsr) -> "Layout":
        count = settings.blocks
        angles = math.radians(settings.degrees) * (2 * noise.uniform(count) - 1)
        strips, blocks = Cuts.drawn(noise, count), Cuts.drawn(noise, count, count)
        return cls(noise.uniform() < 0.5, strips, angles, blocks)

    def applied(self, images: Tensor) -> Tensor:
        height, width = images.shape[2:]
        as_columns = self._as_rows(width, height, -self.angles).transpose(1, 2)[..., [1, 0, 2]]
        as_rows = self._as_rows(height, width, self.angles)
        places = as_columns.where(self.upright.view(-1, 1, 1, 1), as_rows)
        return resampled(images, places[..., :2]) * places[:, None, ..., 2]

    def _as_rows(self, height: int, width: int, angles: Tensor) -> Tensor:
        """Return the column and row that each pixel shows, and how much of it is in its strip."""
        strip, row, top, bottom = (each[..., None] for each in self.strips.origins(height))
        column = self.blocks.origins(width)[1].gather(1, strip.expand(-1, -1, width))
        angle = angles[..., None].gather(1, strip)
        middle, reach = (top + bottom) / 2, (bottom - top - 1) / 2
        across, down = column + (1 - width) / 2, row + 0.5 - middle
        x = angle.cos() * across - angle.sin() * down
        y = angle.sin() * across + angle.cos() * down
        inside = (reach + 1 - y.abs()).clamp(0, 1)
        y = middle + y.clamp(-reach, reach)
        return torch.stack([2 * x / width, 2 * y / height - 1, inside], 3)


def bsr(batch: Batch, models: Models, settings: Bsr) -> Tensor:
    def loss(images: Tensor) -> Tensor:
        copy = Layout.drawn(batch.noise, settings).applied(images)
        return cross_entropy(models, copy, batch.labels)

    def direction(images: Tensor) -> Tensor:
        # One copy at a time, so that memory does not grow with their number.
        slope = torch.zeros_like(images)
        for _ in range(settings.copies):
            slope += gradient(loss, images)
        return unit(slope, 1, batch)

    return with_momentum(direction, batch, settings)

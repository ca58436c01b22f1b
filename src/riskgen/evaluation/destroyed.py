"""Ways to destroy an image that no judge is trained on, to see whether it keeps the label."""

import torch
from torch import Tensor

from riskgen.runtime.noise import Noise

TILES = 8


def phase_scrambled(images: Tensor, noise: Noise) -> Tensor:
    """Scramble each image's phase, which keeps its colours and spectrum, and loses every shape."""
    mean = images.mean((2, 3), keepdim=True)
    turn = torch.fft.rfft2(noise.normal(1, *images.shape[2:])).sgn()
    scrambled = torch.fft.irfft2(torch.fft.rfft2(images - mean) * turn, images.shape[2:])
    return (mean + scrambled).clamp(0, 1)


def tiles_shuffled(images: Tensor, noise: Noise) -> Tensor:
    """Shuffle each image's tiles, which keeps small textures, and loses their places."""
    height, width = (max(1, side // TILES) for side in images.shape[2:])
    tiles = torch.nn.functional.unfold(images, (height, width), stride=(height, width))
    order = noise.uniform(1, tiles.shape[2]).argsort(2).expand_as(tiles)
    return torch.nn.functional.fold(
        tiles.gather(2, order), images.shape[2:], (height, width), stride=(height, width)
    )

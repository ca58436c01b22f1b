"""Defines the `builtin:` classifiers. Each has ten outputs until `resize_head` changes that."""

from collections.abc import Callable
from functools import partial
from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor, nn


def _conv(inputs: int, outputs: int, stride: int = 1) -> nn.Conv2d:
    return nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False)


def _block(inputs: int, outputs: int, stride: int = 1) -> nn.Sequential:
    return nn.Sequential(_conv(inputs, outputs, stride), nn.BatchNorm2d(outputs), nn.ReLU())


class PoolTo(nn.Module):
    """This stands in for adaptive average pooling, which MPS has only for sides that divide."""

    def __init__(self, side: int) -> None:
        super().__init__()
        self.side = side

    def forward(self, x: Tensor) -> Tensor:
        if x.shape[2:] == (self.side, self.side):  # torch would still take its time
            return x
        if x.is_mps and any(side % self.side for side in x.shape[2:]):
            return F.adaptive_avg_pool2d(x.cpu(), self.side).to(x.device)
        return F.adaptive_avg_pool2d(x, self.side)


def small_cnn() -> nn.Module:
    return nn.Sequential(
        _block(3, 16, 2),
        _block(16, 32, 2),
        PoolTo(7),
        nn.Flatten(),
        nn.Linear(32 * 49, 10),
    )


def judge_cnn() -> nn.Module:
    # The strided stem and the pooling average away pixel noise, which targets often heed.
    return nn.Sequential(
        nn.Conv2d(3, 32, 4, 2, 1, bias=False),
        nn.BatchNorm2d(32),
        nn.GELU(),
        _block(32, 32),
        nn.AvgPool2d(2),
        _block(32, 64),
        PoolTo(7),
        nn.Flatten(),
        nn.Dropout(0.2),
        nn.Linear(64 * 49, 96),
        nn.GELU(),
        nn.Linear(96, 10),
    )


def fashion_judge() -> nn.Module:
    return nn.Sequential(
        *(_block(3, 32), nn.AvgPool2d(2)),
        *(_block(32, 64), _block(64, 64), nn.MaxPool2d(2)),
        *(_block(64, 128), _block(128, 128), nn.MaxPool2d(3, 2)),
        *(nn.Flatten(), nn.Dropout(0.2), nn.Linear(128 * 9, 128), nn.GELU(), nn.Linear(128, 10)),
    )


class _PaddedBlock(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.padding = (outputs - inputs) // 2
        self.conv1 = _conv(inputs, outputs, 2 if self.padding else 1)
        self.bn1 = nn.BatchNorm2d(outputs)
        self.conv2, self.bn2 = _conv(outputs, outputs), nn.BatchNorm2d(outputs)

    def forward(self, x: Tensor) -> Tensor:
        residual = self.bn2(self.conv2(F.relu(self.bn1(self.conv1(x)))))
        if self.padding:
            # Every second pixel. A slice's gradient would leave the channels-last layout.
            x = F.pad(F.avg_pool2d(x, 1, 2), (0, 0, 0, 0, self.padding, self.padding))
        return F.relu(residual + x)


class CifarResNet(nn.Module):
    """This is the ResNet of He et al. 2016, section 4.2: 6n + 2 layers, and plain shortcuts."""

    def __init__(self, blocks: int, stem_stride: int = 1) -> None:
        super().__init__()

        def stage(inputs: int, outputs: int) -> nn.Sequential:
            widths = [inputs] + [outputs] * (blocks - 1)
            return nn.Sequential(*(_PaddedBlock(width, outputs) for width in widths))

        self.conv1, self.bn1 = _conv(3, 16, stem_stride), nn.BatchNorm2d(16)
        self.layer1, self.layer2, self.layer3 = stage(16, 16), stage(16, 32), stage(32, 64)
        self.linear = nn.Linear(64, 10)

    def forward(self, x: Tensor) -> Tensor:
        x = F.relu(self.bn1(self.conv1(x)))
        return self.linear(self.layer3(self.layer2(self.layer1(x))).mean((2, 3)))


class _WideBlock(nn.Module):
    def __init__(
        self, inputs: int, outputs: int, stride: int, activation: nn.Module, dropout: float
    ) -> None:
        super().__init__()
        self.bn1, self.conv1 = nn.BatchNorm2d(inputs), _conv(inputs, outputs, stride)
        self.bn2, self.conv2 = nn.BatchNorm2d(outputs), _conv(outputs, outputs)
        self.activation, self.dropout = activation, nn.Dropout(dropout)
        # Named as in the published WideResNet checkpoints.
        self.convShortcut = (
            nn.Conv2d(inputs, outputs, 1, stride, bias=False) if inputs != outputs else None
        )

    def forward(self, x: Tensor) -> Tensor:
        active = self.activation(self.bn1(x))
        residual = self.conv2(self.dropout(self.activation(self.bn2(self.conv1(active)))))
        return residual + (self.convShortcut(active) if self.convShortcut else x)


class WideResNet(nn.Module):
    """This is the wide ResNet of Zagoruyko and Komodakis 2016."""

    def __init__(self, depth: int, widen: int, swish: bool = False, dropout: float = 0.0) -> None:
        super().__init__()
        self.activation = nn.SiLU() if swish else nn.ReLU()

        def stage(inputs: int, outputs: int, stride: int) -> nn.ModuleDict:
            shapes = [(inputs, outputs, stride)] + [(outputs, outputs, 1)] * ((depth - 4) // 6 - 1)
            blocks = [_WideBlock(*shape, self.activation, dropout) for shape in shapes]
            return nn.ModuleDict({"layer": nn.Sequential(*blocks)})

        self.conv1 = _conv(3, 16)
        self.block1 = stage(16, 16 * widen, 1)
        self.block2 = stage(16 * widen, 32 * widen, 2)
        self.block3 = stage(32 * widen, 64 * widen, 2)
        self.bn1, self.fc = nn.BatchNorm2d(64 * widen), nn.Linear(64 * widen, 10)

    def forward(self, x: Tensor) -> Tensor:
        x = self.conv1(x)
        for stage in (self.block1, self.block2, self.block3):
            x = stage["layer"](x)
        return self.fc(self.activation(self.bn1(x)).mean((2, 3)))


def _for_cifar(name: str, stem: str, dropped: tuple[str, ...], **options: object) -> nn.Module:
    """Build torchvision's network with a 3x3 stride-1 stem and no early pooling."""
    from torchvision.models import get_model

    network = get_model(name, num_classes=10, **options)
    network.set_submodule(stem, _conv(3, 64))
    for pooling in dropped:
        network.set_submodule(pooling, nn.Identity())
    return network


class _RunTimeScale(nn.Module):
    def __init__(self, gain: float) -> None:
        super().__init__()
        self.gain = gain

    def forward(self, weight: Tensor) -> Tensor:
        return weight * (self.gain / weight[0].numel()) ** 0.5


def celeba_attribute() -> nn.Module:
    """Build Progressive GAN's discriminator (Karras et al. 2018) for 256 px, with one logit."""

    def scaled(layer: nn.Conv2d | nn.Linear, gain: float = 2.0) -> nn.Module:
        nn.init.normal_(layer.weight)
        return torch.nn.utils.parametrize.register_parametrization(
            layer, "weight", _RunTimeScale(gain)
        )

    def conv(inputs: int, outputs: int) -> nn.Module:
        return scaled(nn.Conv2d(inputs, outputs, 3, padding=1))

    leaky = partial(nn.LeakyReLU, 0.2)
    widths = (64, 128, 256, 512, 512, 512, 512)
    blocks = (
        nn.Sequential(conv(a, a), leaky(), conv(a, b), nn.AvgPool2d(2), leaky())
        for a, b in pairwise(widths)
    )
    return nn.Sequential(
        *(scaled(nn.Conv2d(3, 64, 1)), leaky(), *blocks, conv(512, 512), leaky(), nn.Flatten()),
        *(scaled(nn.Linear(512 * 16, 512)), leaky(), scaled(nn.Linear(512, 1), gain=1.0)),
    )


ARCHITECTURES: dict[str, Callable[[], nn.Module]] = {
    "small-cnn": small_cnn,
    "small-resnet": partial(CifarResNet, 1, stem_stride=2),
    "judge-cnn": judge_cnn,
    "fashion-judge": fashion_judge,
    "fashion-holder": judge_cnn,
    "cifar-resnet20": partial(CifarResNet, 3),
    "cifar-resnet56": partial(CifarResNet, 9),
    "cifar-resnet50": partial(_for_cifar, "resnet50", "conv1", ("maxpool",)),
    "cifar-densenet121": partial(_for_cifar, "densenet121", "features.conv0", ("features.pool0",)),
    "cifar-googlenet": partial(
        _for_cifar,
        "googlenet",
        "conv1.conv",
        ("maxpool1",),
        aux_logits=False,
        init_weights=False,
        dropout=0.4,
    ),
    "wrn-28-10": partial(WideResNet, 28, 10),
    "wrn-40-10": partial(WideResNet, 40, 10, dropout=0.5),
    "wrn-70-16": partial(WideResNet, 70, 16, swish=True),
    "celeba-attribute": celeba_attribute,
}

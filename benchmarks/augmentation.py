"""Augmentation by the batch against the libraries': tensor operations and time a step."""

import time
from collections.abc import Callable

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torchvision.transforms import InterpolationMode, v2

from riskgen.runtime.devices import Hardware
from riskgen.study.config import Compute
from riskgen.training.trivial_augment import trivially_augmented

REPEATS = 3
Change = Callable[[Tensor], Tensor]


class Counted(TorchDispatchMode):
    operations = 0

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        self.operations += not function.is_view
        return function(*args, **(kwargs or {}))


def one_by_one(*transforms: Change) -> Change:
    transform = v2.Compose(transforms)
    return lambda images: torch.stack([transform(image) for image in images])


def report(name: str, change: Change, images: Tensor) -> None:
    with Counted() as counted:
        change(images)
    # On one CPU thread, time on the processor is not swayed by other work.
    alone = images.is_cpu and torch.get_num_threads() == 1
    clock, seconds = time.process_time if alone else time.perf_counter, []
    for _ in range(REPEATS):
        started = clock()
        change(images)[0, 0, 0, 0].item()
        seconds.append(clock() - started)
    print(f"  {name}: {counted.operations} operations, {1000 * min(seconds):.0f} ms")


def main() -> None:
    hardware = Hardware.of(Compute())
    torch.manual_seed(0)
    print(hardware.name)
    for count, side in [(32, 128), (128, 32)]:
        print(f"TrivialAugment, {count} images of {side} px")
        images = torch.rand(count, side, side, 3, device=hardware.device).permute(0, 3, 1, 2)
        wide = v2.TrivialAugmentWide(interpolation=InterpolationMode.BILINEAR)
        report("torchvision", one_by_one(wide), images)
        report("ours", trivially_augmented, images)


if __name__ == "__main__":
    main()

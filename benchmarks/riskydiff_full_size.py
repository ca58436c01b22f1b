"""RiskyDiff at 512 px with random weights: each kind of step is timed and counted, then summed.

`fast` is charged for every finishing step, although an image that is already wrong skips them.
"""

import tempfile
import time
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pandas as pd
import torch
from common import show
from diffusers import StableUnCLIPImg2ImgPipeline
from random_unclip import batch, load, save_random_unclip
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.flop_counter import flop_registry

from riskgen.methods.guidance import risky_direction
from riskgen.methods.interface import Models
from riskgen.methods.riskydiff import riskydiff
from riskgen.models.schedule import Estimate
from riskgen.runtime.devices import Hardware
from riskgen.study.config import Compute
from riskgen.study.generators import RiskyDiff

RECIPES = {"paper": RiskyDiff(recipe="paper"), "fast": RiskyDiff(recipe="fast")}


def steps_taken(models: Models, settings: RiskyDiff) -> Counter[str]:
    """Runs the real sampler with each costly call replaced by a tally."""
    tally: Counter[str] = Counter()

    def estimate(latents, step, condition, cfg):
        tally["U-Net" if cfg == 1 else "U-Net with CFG"] += 1
        return Estimate(latents, latents)

    def direction(clean, chosen, models, settings, loss, step=None):
        kind = "preview" if step is not None else "finishing"
        tally[kind if settings.direct else "guidance"] += 1
        return 0 * clean, torch.ones_like(chosen.labels, dtype=torch.bool)

    with (
        patch.multiple(models.unclip, estimate=estimate, decode=lambda _: tally.update(["decode"])),
        patch("riskgen.methods.riskydiff.risky_direction", direction),
    ):
        riskydiff(batch(models, 1), models, settings)
    return tally


def seconds(call: Callable[[], object]) -> float:
    """The quicker of two runs, since the first also builds kernels."""
    times = []
    for _ in range(2):
        started = time.perf_counter()
        call()
        if torch.accelerator.is_available():
            torch.accelerator.synchronize()
        times.append(time.perf_counter() - started)
    return min(times)


def kinds_of_step(models: Models, device: str | torch.device) -> dict[str, Callable[[], object]]:
    unclip, one = models.unclip, batch(models, 1)
    latents, step = torch.randn(1, 4, 64, 64, device=device), unclip.steps(20)[10]
    condition = unclip.text_condition(one.prompts)
    return {
        "U-Net with CFG": lambda: unclip.estimate(latents, step, condition, 10),
        "U-Net": lambda: unclip.estimate(latents, step, condition, 1),
        "guidance": lambda: risky_direction(latents, one, models, RECIPES["paper"]),
        "finishing": lambda: risky_direction(latents, one, models, RECIPES["fast"]),
        "preview": lambda: risky_direction(latents, one, models, RECIPES["fast"], step=0),
        "decode": lambda: unclip.decode(latents),
    }


class FlopCount(TorchDispatchMode):
    """torch's own formulas. Its FlopCounterMode cannot follow autograd.grad to a leaf."""

    total = 0

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        result = operator(*args, **kwargs or {})
        if formula := flop_registry.get(operator.overloadpacket):
            self.total += formula(*args, **kwargs or {}, out_val=result)
        return result


def teraflops(call: Callable[[], object]) -> float:
    # On tensors without data, and with attention spelled out as the products that it is.
    without_data = FakeTensorMode(allow_non_fake_inputs=True)
    all_finite = patch.object(torch.Tensor, "isfinite", lambda _: np.True_)
    with without_data, all_finite, sdpa_kernel(SDPBackend.MATH), FlopCount() as count:
        call()
    return count.total / 1e12


@torch.no_grad()
def main(folder: Path) -> None:
    hardware = Hardware.of(Compute())
    models = load(folder, hardware)
    calls = kinds_of_step(models, hardware.device)
    table = pd.DataFrame({"TFLOP": {name: teraflops(call) for name, call in calls.items()}})
    table["seconds"] = {name: seconds(call) for name, call in calls.items()}
    taken = pd.DataFrame(
        {name: steps_taken(models, each) for name, each in RECIPES.items()}
    ).fillna(0)
    show(f"One image on {hardware.name}, in {models.unclip.unet.dtype}", table.join(taken))

    totals = taken.T @ table
    dtype = models.unclip.unet.dtype
    pipeline = StableUnCLIPImg2ImgPipeline.from_pretrained(
        folder, unet=models.unclip.unet, dtype=dtype
    )
    pipeline.to(hardware.device).set_progress_bar_config(disable=True)
    options = {
        "prompt": "cat",
        "image_embeds": models.text_embeds.to(dtype),
        "output_type": "latent",
    }
    two_steps = seconds(lambda: pipeline(**options, height=512, width=512, num_inference_steps=2))
    floor = 20 * table.loc["U-Net with CFG"] + table.loc["decode"]
    floor["seconds"] = 10 * two_steps + table["seconds"]["decode"]
    totals.loc["unguided, diffusers' pipeline, 20 steps"] = floor
    show("Summed", totals.join((totals.loc["paper"] / totals).add_prefix("times fewer ")))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        save_random_unclip(Path(scratch))
        main(Path(scratch))

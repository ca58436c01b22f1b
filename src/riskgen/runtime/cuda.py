"""Explains why the installed torch cannot use this machine's NVIDIA cards, and which build can."""

import platform
import re
import shlex
import sys
import warnings
from typing import NamedTuple

import torch

from riskgen.errors import UserError
from riskgen.runtime.gpus import Card, visible_cards, visible_gpus
from riskgen.study.config import Compute


class Build(NamedTuple):
    """This is one of PyTorch's builds, and the compute capabilities that it has kernels for."""

    name: str
    cuda: int
    oldest: float
    newest: float


# From PYTORCH_RELEASES_CODE_CC in torch.cuda, best first. Recent releases have no cu128.
BUILDS = (
    Build("cu130", 13, 7.5, 12.9),
    Build("cu126", 12, 5.0, 9.0),
    Build("cu128", 12, 7.5, 12.9),
)
# By CUDA's major version, from NVIDIA's table of minor version compatibility.
OLDEST_DRIVER = {12: 525, 13: 580}
ON_CPU = "To compute on the CPU instead, set `device: cpu`."


def require_gpus(settings: Compute) -> None:
    """Refuse where a run on this machine would give a job a card that torch cannot use."""
    expected = settings.device == "auto" and settings.reserve_gpus is not False and visible_gpus()
    if (expected or settings.device == "cuda") and (fault := cuda_fault(every_card=True)):
        raise UserError(fault)


def cuda_fault(every_card: bool = False) -> str | None:
    """Return the cause and its fix, or None if torch can use its current card, or every one."""
    with warnings.catch_warnings(action="ignore"):  # torch's own words for the same faults
        if not torch.cuda.is_available():
            return _why_none(visible_cards())
        if not torch.version.cuda:  # a build for AMD's cards
            return None
        numbers = range(torch.cuda.device_count()) if every_card else [torch.cuda.current_device()]
        for number in numbers:
            major, minor = torch.cuda.get_device_capability(number)
            if not has_kernels(torch.cuda.get_arch_list(), major, minor):
                card = f"{torch.cuda.get_device_name(number)} (compute capability {major}.{minor})"
                return f"{_torch()} has no kernels for the {card}.\n{_fix(visible_cards())}"
    return None


def no_device(name: str) -> str:
    where = platform.node()
    return f"This job was to run on {name}, but torch finds no such device on {where}. {ON_CPU}"


def has_kernels(architectures: list[str], major: int, minor: int) -> bool:
    """Tell whether a build runs on a card of this compute capability.

    Code for `sm_80` runs on 8.0 to 8.9. The driver compiles `compute_80` for any later card.
    """
    for name in architectures:
        built = divmod(int(re.sub(r"\D", "", name)), 10)
        if built <= (major, minor) and (built[0] == major or name.startswith("compute")):
            return True
    return not architectures


def _why_none(cards: list[Card]) -> str:
    if not cards:
        return no_device("cuda")
    if not torch.version.cuda:
        cause = f"{_torch()} is built without CUDA, so it cannot use the {cards[0].name}."
        return f"{cause}\n{_fix(cards)}"
    if cards[0].driver < (needed := OLDEST_DRIVER.get(int(torch.version.cuda.split(".")[0]), 0)):
        return (
            f"{_torch()} is built for CUDA {torch.version.cuda}, which needs NVIDIA driver "
            f"{needed} or newer. The {cards[0].name} has driver {cards[0].driver}.\n{_fix(cards)}"
        )
    reason = "it gives no reason"
    try:
        torch.cuda.init()
    except RuntimeError as error:
        reason = str(error).partition("\n")[0]
    return f"{_torch()} cannot start CUDA for the {cards[0].name}: {reason}\n{ON_CPU}"


def _fix(cards: list[Card]) -> str:
    known = [card.capability for card in cards if card.capability]
    fitting = [each for each in BUILDS if all(each.oldest <= cc <= each.newest for cc in known)]
    if not cards or not fitting:
        return (
            "riskgen knows no build of torch for all the cards here. Choose among them with "
            f"CUDA_VISIBLE_DEVICES, or see https://pytorch.org/get-started/locally/\n{ON_CPU}"
        )
    if not (usable := [each for each in fitting if OLDEST_DRIVER[each.cuda] <= cards[0].driver]):
        oldest = min(OLDEST_DRIVER[each.cuda] for each in fitting)
        return f"Any torch that fits needs driver {oldest} or newer. Update it.\n{ON_CPU}"
    python = shlex.quote(sys.executable)
    return (
        f"Install a build that fits:\n  {python} -m pip install uv\n"
        f"  {python} -m uv pip install --torch-backend {usable[0].name} "
        f"--reinstall-package torch --reinstall-package torchvision torch torchvision\n{ON_CPU}"
    )


def _torch() -> str:
    return f"torch {torch.__version__} on {platform.node()}"

"""Retrained weights in the form that the original came in, so that the same code loads them."""

import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import save_file
from torch import nn

from riskgen.models.cards import Network
from riskgen.models.checkpoints import (
    CONTAINERS,
    aligned,
    read_checkpoint,
    save_weights,
    weights_in,
)
from riskgen.models.networks import head_name, trainable

WEIGHTS_FILE = "model.safetensors"
PLAIN = str | int | float | None


def save_as_loaded(module: Any, original: Network, folder: Path) -> str:
    """Returns the name of what it wrote in `folder`."""
    form, _, name = original.model.partition(":")
    if original.weights:
        _like_checkpoint(trainable(module), original.weights, folder / original.weights.name)
        return original.weights.name
    if form == "hf":
        module.save_pretrained(folder / "model")
        for file in Path(str(original.origin)).glob("*processor_config.json"):
            shutil.copy(file, folder / "model")
        return "model"
    if form == "export":
        program = torch.export.load(Path(name).expanduser())
        _overwrite(program.state_dict, module.program)
        torch.export.save(program, folder / "model.pt2")
        return "model.pt2"
    save_weights(module, folder / WEIGHTS_FILE)
    return WEIGHTS_FILE


def _like_checkpoint(module: nn.Module, original: Path, destination: Path) -> None:
    content = read_checkpoint(original)
    _overwrite(aligned(weights_in(content, original), module, head_name(module)), module)
    if original.suffix.lower() == ".safetensors":
        save_file(content, destination)
    else:
        torch.save(_without_training_state(content), destination)


@torch.no_grad()
def _overwrite(stored: Mapping[str, torch.Tensor], module: nn.Module) -> None:
    for name, tensor in module.state_dict().items():
        if name in stored:
            stored[name].copy_(tensor)


def _without_training_state(content: Any) -> Any:
    """An optimiser's state or an averaged copy would belong to the old weights.

    Objects of other classes go too: they were never loaded.
    """
    key = next((key for key in CONTAINERS if isinstance(content.get(key), Mapping)), None)
    kept = {
        name: value
        for name, value in content.items()
        if _holds_only(value, PLAIN if key and isinstance(value, Mapping) else PLAIN | torch.Tensor)
    }
    return kept | ({key: _without_training_state(content[key])} if key else {})


def _holds_only(value: Any, kinds: Any) -> bool:
    if not isinstance(value, Mapping | list | tuple):
        return isinstance(value, kinds)
    items = value.values() if isinstance(value, Mapping) else value
    return all(_holds_only(item, kinds) for item in items)

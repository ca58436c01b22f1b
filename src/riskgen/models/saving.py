"""Saves retrained weights in the form of the original, so that the same code loads them."""

import json
import mmap
import shutil
import warnings
from collections import OrderedDict
from collections.abc import Mapping
from copy import deepcopy
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch
from safetensors.torch import save_file
from torch import nn

from riskgen.models.cards import Network
from riskgen.models.checkpoints import (
    TRANSFORM_INPUT,
    Checkpoint,
    Weights,
    absent,
    is_safetensors,
    save_weights,
    versioned,
)
from riskgen.models.copies import Copy, copies_in
from riskgen.models.networks import head_name, trainable, whole_model
from riskgen.models.torchscript import Scripted, load_torchscript

WEIGHTS_FILE = "model.safetensors"
PLAIN = str | int | float | None


def save_as_loaded(module: Any, original: Network, folder: Path) -> str:
    """Save the module into `folder`, and return the name of what was written.

    Where the original is in half precision, the module's weights are rounded as the file's are.
    """
    if original.traits.saved_as == "file":
        return _like_program(module, whole_model(original) or Path(original.name), folder)
    if original.weights and not whole_model(original):
        holder, checkpoint = trainable(module), Checkpoint.read(original.weights)
        copies = copies_in(checkpoint, holder, head_name(holder))
        # Only transformers knows the names in its own files, so it writes those.
        if not (original.traits.saved_as == "repository" and absent(holder, copies[0].tensors)):
            switch = original.transform_input if original.has_transform_input else None
            _like_checkpoint(holder, checkpoint, copies, switch, folder / original.weights.name)
            return original.weights.name
    if original.traits.saved_as == "repository":
        module.save_pretrained(folder / "model")
        for file in Path(str(original.origin)).glob("*processor_config.json"):
            shutil.copy(file, folder / "model")
        return "model"
    save_weights(module, folder / WEIGHTS_FILE)
    return WEIGHTS_FILE


def _like_program(module: Any, original: Path, folder: Path) -> str:
    if isinstance(module, Scripted):
        program = load_torchscript(original.expanduser())
        _overwrite(program.state_dict(), module.program)
        with warnings.catch_warnings(action="ignore"):  # that TorchScript is deprecated
            program.save(folder / "model.pt")
        return "model.pt"
    program = torch.export.load(original.expanduser())
    _overwrite(program.state_dict, module.program)
    torch.export.save(program, folder / "model.pt2")
    return "model.pt2"


def _like_checkpoint(
    module: nn.Module,
    checkpoint: Checkpoint,
    copies: list[Copy],
    transform_input: bool | None,
    destination: Path,
) -> None:
    """Give every copy the new weights, so that it does not matter which one a loader takes."""
    if any(each.prefix.startswith(tuple(checkpoint.pickled_modules)) for each in copies):
        _like_pickled_model(module, checkpoint.path, destination)
        return
    for each in copies:
        _overwrite(_by_todays_names(each, module), module)
    facts = {} if transform_input is None else {TRANSFORM_INPUT: transform_input}
    if is_safetensors(checkpoint.path):
        # Names from a config beside the original must travel with these weights too.
        names = (
            {"class_names": json.dumps(checkpoint.class_names)} if checkpoint.class_names else {}
        )
        metadata = checkpoint.metadata | names | {k: str(v) for k, v in facts.items()}
        save_file(checkpoint.content, destination, metadata or None)
        return
    content = _without_training_state(checkpoint.content, [each.prefix for each in copies])
    if facts:
        content = OrderedDict(content) if type(content) is dict else content
        vars(content).setdefault("_metadata", {}).setdefault("", {}).update(facts)
    torch.save(content, destination)


def _like_pickled_model(module: nn.Module, original: Path, destination: Path) -> None:
    """Keep the original's pickle, whose classes were never loaded, and change only its tensors."""
    with TemporaryDirectory(dir=destination.parent) as scratch:
        draft = Path(shutil.copyfile(original, Path(scratch, "model.pt")))
        with torch.serialization.set_default_mmap_options(mmap.MAP_SHARED):
            checkpoint = Checkpoint.read(draft, mapped=True)
        for each in copies_in(checkpoint, module, head_name(module)):
            _overwrite(_by_todays_names(each, module), module)
        # Written anew, for the archive's checksums.
        reader = torch.PyTorchFileReader(str(draft))
        writer = torch.PyTorchFileWriter(str(destination))
        for name in reader.get_all_records():
            writer.write_record(name, record := reader.get_record(name), len(record))
        writer.write_end_of_file()


def _by_todays_names(copy: Copy, module: nn.Module) -> Weights:
    """Return the stored tensors themselves, renamed by loading them into a twin of the module."""
    if not absent(module, copy.tensors):
        return copy.tensors
    twin = deepcopy(module).requires_grad_(False)
    twin.load_state_dict(versioned(twin, copy.tensors, copy.versions), strict=False, assign=True)
    return twin.state_dict()


@torch.no_grad()
def _overwrite(stored: Mapping[str, torch.Tensor], module: nn.Module) -> None:
    for name, tensor in module.state_dict().items():
        if name in stored:
            tensor.copy_(stored[name].copy_(tensor))


def _without_training_state(content: Any, prefixes: list[str]) -> Any:
    """Drop an optimiser's state, which belongs to the old weights. `prefixes` lead to the new.

    Objects of other classes go too: they were never loaded.
    """
    inner = {
        name: [each.removeprefix(f"{name}.") for each in prefixes if each.startswith(f"{name}.")]
        for name, value in content.items()
        if isinstance(value, Mapping)
    }
    kept = type(content)()
    for name, value in content.items():
        beside = name in inner and any(inner.values())
        if inner.get(name):
            kept[name] = _without_training_state(value, inner[name])
        elif _holds_only(value, PLAIN if beside else PLAIN | torch.Tensor):
            kept[name] = value
    if hasattr(content, "_metadata"):
        kept._metadata = content._metadata
    return kept


def _holds_only(value: Any, kinds: Any) -> bool:
    if not isinstance(value, Mapping | list | tuple):
        return isinstance(value, kinds)
    items = value.values() if isinstance(value, Mapping) else value
    return all(_holds_only(item, kinds) for item in items)

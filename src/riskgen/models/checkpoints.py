"""Weights out of the checkpoints that people save, without running pickled code."""

import hashlib
import pickle
import re
import zipfile
from collections import Counter, OrderedDict
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save
from torch import Tensor, nn

from riskgen.errors import UserError, some

Weights = dict[str, Tensor]
# Where training tools keep the network beside optimiser state and copies such as an average.
CONTAINERS = ("state_dict", "model_state_dict", "model_dict", "model", "net")
# Training-only heads, counters, and the input scaling that `mean` and `std` stand for.
UNUSED = re.compile(r"(^|\.)(aux\d|AuxLogits|sub_block1|normalizer?|criterion|loss\w*)\.|_tracked$")


class _Inert:
    """Stands in for any class or function that a checkpoint names, and does nothing."""

    def __init__(self, *_: Any, **__: Any) -> None: ...

    def __setstate__(self, _: Any) -> None: ...


def _stand_in(name: str) -> tuple[type, str]:
    # torch's restricted unpickler fills only plain dictionaries, such as Lightning's AttributeDict.
    as_dict: dict[str, Any] = (
        {"__new__": lambda *_: OrderedDict()} if "dict" in name.lower() else {}
    )
    return type("Inert", (_Inert,), as_dict), name


def read_weights(path: Path) -> Weights:
    return weights_in(read_checkpoint(path), path)


def read_checkpoint(path: Path) -> Any:
    try:
        if path.suffix.lower() == ".safetensors":
            return load_file(path)
        zipped = zipfile.is_zipfile(path)
        foreign = torch.serialization.get_unsafe_globals_in_checkpoint(path) if zipped else []
        with torch.serialization.safe_globals([_stand_in(name) for name in foreign]):
            return torch.load(path, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError as error:
        cause = re.search(
            r"Unsupported (global: GLOBAL \S+|operand \d+)|Can only [^\n]*", str(error)
        )
        raise UserError(
            f"{path} cannot be read without running code in it, or is damaged"
            f"{f' ({cause[0]})' if cause else ''}. Save only the model's state_dict(), with "
            "torch.save's defaults."
        ) from None
    except (OSError, SafetensorError, RuntimeError, EOFError, LookupError, ValueError) as error:
        reason = str(error).partition("\n")[0] or "it ends early"
        raise UserError(f"{path} is not a readable checkpoint: {reason}") from None


def weights_in(content: Any, path: Path) -> Weights:
    for key in CONTAINERS:
        if isinstance(content, Mapping) and isinstance(content.get(key), Mapping):
            content = content[key]
    if not (weights := dict(_tensors(content))):
        raise UserError(f"{path} holds no state dict. Save model.state_dict(), not the model.")
    return weights


def _tensors(content: Any, prefix: str = "") -> Iterator[tuple[str, Tensor]]:
    if isinstance(content, Tensor):
        yield prefix.removesuffix("."), content
    elif isinstance(content, Mapping):
        for key, value in content.items():
            yield from _tensors(value, f"{prefix}{key}.")


def aligned(weights: Weights, network: nn.Module, head: str | None) -> Weights:
    """Rename a checkpoint's tensors to the network's own names."""
    wanted = set(network.state_dict())
    if head and any(name.startswith("featurizer.network.") for name in weights):
        # DomainBed stores each tensor twice, and its classifier apart from the trunk.
        parts = {"featurizer.network.": "", "classifier.": f"{head}."}
        return {
            ours + name.removeprefix(theirs): tensor
            for theirs, ours in parts.items()
            for name, tensor in weights.items()
            if name.startswith(theirs)
        }
    # torchvision's DenseNet files still say norm.1 for norm1.
    weights = {
        re.sub(r"(denselayer\d+\.\w+)\.([12])\.", r"\1\2.", k): v for k, v in weights.items()
    }
    # Wrappers (DataParallel, Lightning, torch.compile) put their own names in front.
    prefixes = Counter(
        name[:at]
        for name in weights
        for at in [0, *(dot.end() for dot in re.finditer(r"\.", name))]
        if name[at:] in wanted
    )
    prefix = prefixes.most_common(1)[0][0] if prefixes else ""
    return {k.removeprefix(prefix): v for k, v in weights.items() if k.startswith(prefix)}


def load_into(network: nn.Module, weights: Weights, path: Path, model: str) -> None:
    own = network.state_dict()
    faults = {
        "of another shape": [
            f"{name} is {list(weights[name].shape)}, not {list(tensor.shape)}"
            for name, tensor in own.items()
            if name in weights and weights[name].shape != tensor.shape
        ],
        "missing": [k for k in own if k not in weights and not k.endswith("num_batches_tracked")],
        "left over": [name for name in weights if name not in own and not UNUSED.search(name)],
    }
    if found := [f"{len(each)} {what} ({some(each, 2)})" for what, each in faults.items() if each]:
        raise UserError(f"{path} does not fit {model}. Tensors: {'; '.join(found)}.")
    network.load_state_dict(own | {name: weights[name] for name in own if name in weights})


def save_weights(network: nn.Module, path: Path) -> None:
    path.write_bytes(_serialised(network))


def state_hash(network: nn.Module) -> str:
    return hashlib.sha256(_serialised(network)).hexdigest()


def _serialised(network: nn.Module) -> bytes:
    # Copies, since safetensors refuses tensors that share memory.
    return save({k: v.to("cpu", copy=True).contiguous() for k, v in network.state_dict().items()})

"""Takes the weights out of the checkpoints that people save, without running pickled code."""

import hashlib
import pickle
import re
import zipfile
from collections import OrderedDict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import load_file, save
from torch import Tensor, nn

from riskgen.errors import UserError, some
from riskgen.models.class_names import declared_beside, declared_in
from riskgen.models.old_checkpoints import read_old_checkpoint
from riskgen.study.classifiers import is_onnx
from riskgen.study.forms import FORMS

Weights = dict[str, Tensor]
# Where training tools keep the network beside optimiser state and copies such as an average.
CONTAINERS = ("state_dict", "model_state_dict", "model_dict", "model", "net")
# Training-only heads, counters, and the input scaling that `mean` and `std` stand for.
UNUSED = re.compile(r"(^|\.)(aux\d|AuxLogits|sub_block1|normalizer?|criterion|loss\w*)\.|_tracked$")
# GoogLeNet's and Inception's switch, which changes their answers and is in none of their tensors.
TRANSFORM_INPUT = "transform_input"
ZIP_SIGNATURE = b"PK\x03\x04"


class _Inert:
    """This stands in for any class or function that a checkpoint names, and keeps only state."""

    state: Any = None

    def __init__(self, *_: Any, **__: Any) -> None: ...

    def __setstate__(self, state: Any) -> None:
        self.state = state


def _stand_in(name: str) -> tuple[type, str]:
    # torch's restricted unpickler fills only plain dictionaries, such as Lightning's AttributeDict.
    as_dict: dict[str, Any] = (
        {"__new__": lambda *_: OrderedDict()} if "dict" in name.lower() else {}
    )
    return type("Inert", (_Inert,), as_dict), name


@dataclass
class Checkpoint:
    """A checkpoint holds all of a file.

    A tensor's name is its path through the file, joined by dots.
    """

    path: Path
    content: Any
    tensors: Weights = field(default_factory=dict)
    # The rest is keyed by paths that end in a dot, or are empty.
    versions: dict[str, int] = field(default_factory=dict)  # of each module's code when saved
    pickled_modules: list[str] = field(default_factory=list)
    transform_input: bool | None = None
    metadata: dict[str, str] = field(default_factory=dict)  # of a safetensors file

    @classmethod
    def read(cls, path: Path, mapped: bool = False) -> "Checkpoint":
        """Read a file. With `mapped`, its tensors stay there and are mapped into memory."""
        checkpoint = cls(path, read_checkpoint(path, mapped))
        try:
            checkpoint.tensors = dict(checkpoint._walk(checkpoint.content, ""))
        except RecursionError:
            raise UserError(f"{path} contains itself. Save the model's state_dict().") from None
        if not checkpoint.tensors:
            raise UserError(f"{path} holds no tensors. Save the model's state_dict().")
        if is_safetensors(path):
            checkpoint.metadata = safe_open(path, "pt").metadata() or {}
            recorded = checkpoint.metadata.get(TRANSFORM_INPUT)
            checkpoint.transform_input = {"True": True, "False": False}.get(str(recorded))
        return checkpoint

    @property
    def class_names(self) -> list[str] | None:
        facts = self.content.state if isinstance(self.content, _Inert) else self.content
        return declared_in(facts) or declared_in(self.metadata) or declared_beside(self.path)

    def _walk(self, content: Any, prefix: str) -> Iterator[tuple[str, Tensor]]:
        if isinstance(content, Tensor):
            yield prefix.removesuffix("."), content
            return
        state = content.state if isinstance(content, _Inert) else getattr(content, "__dict__", {})
        if isinstance(state, dict) and "_modules" in state:
            self.pickled_modules.append(prefix)
            self.transform_input = state.get(TRANSFORM_INPUT, self.transform_input)
            parts = {**state["_parameters"], **state["_buffers"], **state["_modules"]}
            unsaved = state.get("_non_persistent_buffers_set", ())
            content = {name: part for name, part in parts.items() if name not in unsaved}
        for module, facts in getattr(content, "_metadata", {}).items():
            self.transform_input = facts.get(TRANSFORM_INPUT, self.transform_input)
            if "version" in facts:
                self.versions[f"{prefix}{module}." if module else prefix] = facts["version"]
        if isinstance(content, Mapping):
            for key, value in content.items():
                yield from self._walk(value, f"{prefix}{key}.")


def is_safetensors(path: Path) -> bool:
    return path.suffix.lower() == ".safetensors"


def program_format(path: Path) -> Literal["ONNX", "TorchScript", "torch.export"] | None:
    """Return the format of a file that holds a model's code too, and None for any other."""
    if is_onnx(path.name):
        return "ONNX"
    if not zipfile.is_zipfile(path):
        return None
    with zipfile.ZipFile(path) as archive:
        names = {name.partition("/")[2] or name for name in archive.namelist()}
    if names & {"archive_format", "serialized_exported_program.json"}:
        return "torch.export"
    return "TorchScript" if "constants.pkl" in names else None


def read_weights(path: Path) -> Weights:
    """Return the one state dict in a file."""
    tensors = Checkpoint.read(path).tensors
    for key in CONTAINERS:
        inner = {
            k.removeprefix(f"{key}."): v for k, v in tensors.items() if k.startswith(f"{key}.")
        }
        tensors = inner or tensors
    return tensors


def read_checkpoint(path: Path, mapped: bool = False) -> Any:
    try:
        if is_safetensors(path):
            return load_file(path)
        if program := program_format(path):
            raise UserError(
                f"{path} is a whole {program} model. Give it as `model: export:{path}`."
            )
        with path.open("rb") as stream:
            if stream.read(len(ZIP_SIGNATURE)) != ZIP_SIGNATURE:
                return read_old_checkpoint(path)
        foreign = torch.serialization.get_unsafe_globals_in_checkpoint(path)
        with torch.serialization.safe_globals([_stand_in(name) for name in foreign]):
            return torch.load(path, map_location="cpu", weights_only=True, mmap=mapped)
    except pickle.UnpicklingError as error:
        cause = re.search(
            r"Unsupported (global: GLOBAL \S+|operand \d+)|Can only [^\n]*", str(error)
        )
        raise UserError(
            f"{path} cannot be read without running code in it, or is damaged"
            f"{f' ({cause[0]})' if cause else ''}. Save only the model's state_dict(), with "
            "torch.save's defaults."
        ) from None
    except (
        *(OSError, SafetensorError, RuntimeError, EOFError, LookupError, ValueError),
        zipfile.BadZipFile,
    ) as error:
        reason = str(error).partition("\n")[0] or "it ends early"
        raise UserError(f"{path} is not a readable checkpoint: {reason}") from None


def absent(network: nn.Module, weights: Weights) -> list[str]:
    """List the network's tensors that are not among these under their own names."""
    return [k for k in network.state_dict() if k not in weights and not k.endswith("_tracked")]


def versioned(network: nn.Module, weights: Weights, versions: Mapping[str, int]) -> Weights:
    """Make a state dict that tells each module how old its tensors are, for it to rename them.

    Where the file does not say, a module is current if its tensors have today's names.
    """
    lacking = absent(network, weights)
    state: Any = OrderedDict(weights)
    state._metadata = {}
    for name, module in network.named_modules(remove_duplicate=False):
        prefix = f"{name}." if name else ""
        is_current = not name or not any(each.startswith(prefix) for each in lacking)
        version = versions.get(prefix, module._version if is_current else None)
        state._metadata[name] = {} if version is None else {"version": version}
    return state


def load_into(
    network: nn.Module, weights: Weights, path: Path, model: str, versions: Mapping[str, int] = {}
) -> None:
    """Let the network load the weights, and stop unless each of its tensors is then set."""
    try:
        missing, left_over = network.load_state_dict(versioned(network, weights, versions), False)
        misshapen = []
    except RuntimeError as error:
        own = network.state_dict()
        missing, left_over = absent(network, weights), [k for k in weights if k not in own]
        misshapen = [
            f"{name} is {list(weights[name].shape)}, not {list(tensor.shape)}"
            for name, tensor in own.items()
            if name in weights and weights[name].shape != tensor.shape
        ] or [str(error).splitlines()[-1].strip()]
    check_fit(path, model, misshapen, missing, left_over)


def check_fit(
    path: Path, model: str, misshapen: list[str], missing: list[str], left_over: list[str]
) -> None:
    faults = {
        "of another shape": misshapen,
        "missing": [name for name in missing if not name.endswith("_tracked")],
        "left over": [name for name in left_over if not UNUSED.search(name)],
    }
    if found := [f"{len(each)} {what} ({some(each, 2)})" for what, each in faults.items() if each]:
        advice = (
            " If you changed its layers, give `model: python:FILE:FUNCTION`, with a function that "
            "builds a network whose state_dict() has the file's names."
        )
        traits = FORMS.get(model.partition(":")[0])  # None for a backbone
        is_library = bool(traits and (traits.published_weights or traits.saved_as == "repository"))
        raise UserError(
            f"{path} does not fit {model}. Tensors: {'; '.join(found)}.{advice * is_library}"
        )


def save_weights(network: nn.Module, path: Path) -> None:
    path.write_bytes(_serialised(network))


def state_hash(network: nn.Module) -> str:
    return hashlib.sha256(_serialised(network)).hexdigest()


def _serialised(network: nn.Module) -> bytes:
    # Copies, since safetensors refuses tensors that share memory.
    return save({k: v.to("cpu", copy=True).contiguous() for k, v in network.state_dict().items()})

"""Finds a network's tensors in a checkpoint, which may hold several copies of them."""

import re
from collections import Counter
from dataclasses import dataclass

from torch import nn

from riskgen.errors import UserError, suggest
from riskgen.models.checkpoints import CONTAINERS, Checkpoint, Weights

AVERAGE = re.compile(r"(^|[._])(ema|swa|averag)|EMA")
DOMAINBED_TRUNK = "featurizer.network."


@dataclass
class Copy:
    """A copy holds one set of the network's tensors, under the network's own names."""

    prefix: str  # what the file puts in front of them
    tensors: Weights
    versions: dict[str, int]
    stored_head: str | None = None  # the file's name for the last layer, where that differs

    @property
    def key(self) -> str:
        return self.prefix.removesuffix(".")

    def equals(self, other: "Copy") -> bool:
        shared = [k for k in self.tensors if k in other.tensors and not k.endswith("_tracked")]
        return all(self.tensors[name].equal(other.tensors[name]) for name in shared)


def copies_in(checkpoint: Checkpoint, network: nn.Module, head: str | None) -> list[Copy]:
    """Return at least one copy. A running average comes first, as training tools deploy that."""
    # torchvision's DenseNet files still say norm.1 for norm1, and only its downloader knows.
    tensors = {
        re.sub(r"(denselayer\d+\.\w+)\.([12])\.", r"\1\2.", name): tensor
        for name, tensor in checkpoint.tensors.items()
    }
    own = network.state_dict()
    trunk = next((name for name in tensors if DOMAINBED_TRUNK in name), None)
    if head and trunk and not any(DOMAINBED_TRUNK in name for name in own):
        # DomainBed stores each tensor twice, and its classifier apart from the trunk.
        prefix = trunk.partition(DOMAINBED_TRUNK)[0]
        layer = {f"{head}.{k}": v for k, v in _below(f"{prefix}classifier.", tensors).items()}
        return [Copy(prefix, _below(prefix + DOMAINBED_TRUNK, tensors) | layer, {})]

    prefixes = _prefixes(tensors, network)
    buffers = dict(network.named_buffers())
    found = []
    for prefix in prefixes:
        nested = [each.removeprefix(prefix) for each in prefixes if each.startswith(prefix)]
        branches = tuple(each.partition(".")[0] + "." for each in nested if each)
        below = _below(prefix, tensors).items()
        kept = {k: v for k, v in below if k in own or not k.startswith(branches)}
        found.append(Copy(prefix, kept, _below(prefix, checkpoint.versions)))
        if head:
            _rename_head(found[-1], own, head)
    for average in found[:-1]:
        # One that covers only the parameters shares the raw copy's batch statistics.
        average.tensors = {
            k: v for k, v in found[-1].tensors.items() if k in buffers
        } | average.tensors
    return found


def chosen(copies: list[Copy], key: str | None) -> Copy:
    if key is None or len(copies) == 1:
        return copies[0]
    named = [each for each in copies if each.prefix.startswith(f"{key}.") or each.key == key]
    if not named:
        keys = [each.key for each in copies]
        raise UserError(f"The checkpoint has no weights under '{key}'. {suggest(key, keys)}")
    return min(named, key=lambda each: len(each.prefix))


def _below(prefix: str, named: dict) -> dict:
    return {k.removeprefix(prefix): v for k, v in named.items() if k.startswith(prefix)}


def _prefixes(tensors: Weights, network: nn.Module) -> list[str]:
    """Find the names that containers and wrappers, such as DataParallel, have put in front."""
    wanted = dict(network.named_parameters()) or network.state_dict()
    counts = Counter(
        name[:at]
        for name in tensors
        for at in [0, *(dot.end() for dot in re.finditer(r"\.", name))]
        if name[at:] in wanted
    )
    most = max(counts.values(), default=0)
    fullest = [prefix for prefix, count in counts.items() if count == most] or [""]
    return sorted(
        fullest, key=lambda each: (not AVERAGE.search(each), each.split(".")[0] not in CONTAINERS)
    )


def _rename_head(copy: Copy, own: Weights, head: str) -> None:
    """Rename a last layer that was wrapped, as in Sequential(Dropout, Linear), or unwrapped."""
    if f"{head}.weight" in copy.tensors or f"{head}.weight" not in own:
        return
    branch = head.partition(".")[0]
    strangers = [k for k in copy.tensors if k not in own and k.startswith(f"{branch}.")]
    layers = {name.rpartition(".")[0] for name in strangers}
    if len(layers) == 1 and f"{(layer := layers.pop())}.weight" in strangers:
        copy.stored_head = layer
        for name in strangers:
            copy.tensors[head + name.removeprefix(layer)] = copy.tensors.pop(name)

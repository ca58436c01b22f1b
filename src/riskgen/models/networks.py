"""Builds each `model:` form as an nn.Module, with the preprocessing that it declares."""

import pkgutil
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from torch import nn

from riskgen.data.layouts.fashion import NAMES as FASHION_NAMES
from riskgen.errors import UserError, some, suggest
from riskgen.models.architectures import ARCHITECTURES
from riskgen.models.cards import Network
from riskgen.models.checkpoints import (
    Checkpoint,
    Weights,
    absent,
    check_fit,
    load_into,
    program_format,
    read_weights,
)
from riskgen.models.copies import chosen, copies_in
from riskgen.models.declared import IMAGENET_MEAN as IMAGENET_MEAN
from riskgen.models.declared import IMAGENET_STD as IMAGENET_STD
from riskgen.models.declared import Declared, from_processor, from_timm, from_torchvision
from riskgen.models.probe import Probe as Probe
from riskgen.models.programs import Exported as Exported
from riskgen.models.programs import load_program
from riskgen.models.timm_files import downloaded_weights
from riskgen.models.torchscript import Scripted, is_scripted
from riskgen.runtime.files import weights_variant
from riskgen.runtime.user_code import load_python, running_user_code

NO_CLASS = "no class"
HALF_PRECISION = (torch.float16, torch.bfloat16)


def build(network: Network) -> tuple[nn.Module, Declared]:
    builder = pkgutil.resolve_name(f"riskgen.models.{network.traits.builder}")
    try:
        module, declared = builder(network)
    except UserError:
        raise
    except Exception as error:  # users' own code runs here, and may raise anything
        reason = f"{type(error).__name__}: {error}"
        raise UserError(f"{network.model} could not be built. {reason}") from error
    if network.weights and not whole_model(network):
        return _with_checkpoint(module, declared, network, network.weights)
    return module, declared


def whole_model(network: Network) -> Path | None:
    """Return the file or folder that holds a whole `export:` or `hf:` model.

    `weights` may name another one, as retraining writes it.
    """
    saved_as = network.traits.saved_as
    if saved_as == "file" and not network.weights:
        return Path(network.name).expanduser()
    if saved_as == "file" and network.weights and program_format(network.weights):
        return network.weights
    if saved_as == "repository" and (not network.weights or network.weights.is_dir()):
        return network.weights or network.origin
    return None


def _with_checkpoint(
    module: nn.Module, declared: Declared, network: Network, path: Path
) -> tuple[nn.Module, Declared]:
    holder = module.program if isinstance(module, Exported | Scripted) else trainable(module)
    head, checkpoint = head_name(holder), Checkpoint.read(path)
    copies = copies_in(checkpoint, holder, head)
    copy = chosen(copies, network.weights_key)
    if f"{head}.weight" in copy.tensors and (network.new_head or not network.traits.runs_source):
        resize_head(holder, len(copy.tensors[f"{head}.weight"]))
    if network.traits.saved_as == "repository" and absent(holder, copy.tensors):
        module = _renamed_by_transformers(module, copy.tensors, network, path)
    else:
        load_into(holder, copy.tensors, path, network.model, copy.versions)
    if network.has_transform_input and checkpoint.transform_input is not None:
        declared = replace(declared, transform_input=checkpoint.transform_input)
    if names := checkpoint.class_names:
        declared = replace(declared, class_names=names)
    notes = declared.notes
    if copy.stored_head:
        notes += (
            f"The last layer is '{copy.stored_head}' in {path.name}, and was loaded as '{head}'. "
            "That is the same model if only dropout stood before it.",
        )
    others = [each.key for each in copies if each is not copy and not each.equals(copy)]
    return module, replace(declared, weights_keys=(copy.key, *others), notes=notes)


def build_untrained(network: Network) -> nn.Module:
    """Build a ready-made model's architecture, with random weights."""
    trained: Any = build(network)[0]
    traits, bare = network.traits, network.model_copy(update={"weights": None})
    if traits.saved_as == "repository":
        return type(trained)(trained.config)
    if traits.has_weights or (traits.runs_source and loads_itself(bare)):
        raise UserError(f"{network.model} always comes with weights. Set `start: finetune`.")
    module = build(bare.model_copy(update={"origin": None}) if traits.published_weights else bare)[
        0
    ]
    if head := head_name(trained):
        resize_head(module, len(trained.get_submodule(head).weight))
    return module


def loads_itself(network: Network) -> bool:
    """Tell whether a user's function sets the weights, rather than leaving them to chance."""
    first, second = (dict(build(network)[0].named_parameters()) for _ in range(2))
    random = [name for name, each in first.items() if not each.equal(second[name])]
    learnt = [
        k for k, each in first.items() if k not in random and each.ndim > 1 and each.std() > 0
    ]
    if random and learnt:
        raise UserError(
            f"{network.model} sets some of its weights and leaves others random ({some(random)}). "
            "Give `weights` for all of them, or `train: finetune`."
        )
    return not random


def trainable(module: nn.Module) -> nn.Module:
    return module.head if isinstance(module, Probe) else module


def can_be_trained(module: nn.Module) -> bool:
    """Tell whether a module has full-precision weights. ONNX and frozen TorchScript show none."""
    types = {each.dtype for each in trainable(module).parameters()}
    return bool(types) and not types.intersection(HALF_PRECISION)


def in_float32(module: nn.Module) -> nn.Module:
    """Convert to float32, since half precision loses small gradients and cannot be trained."""
    if not any(each.dtype in HALF_PRECISION for each in module.parameters()):
        return module.float()
    for layer in module.modules():
        if list(layer.parameters(recurse=False)) and not is_scripted(layer):
            layer.register_forward_pre_hook(_widened)  # its forward may call half() itself
    return module.float()


def _widened(_layer: nn.Module, inputs: tuple[Any, ...]) -> tuple[Any, ...]:
    return tuple(x.float() if getattr(x, "dtype", None) in HALF_PRECISION else x for x in inputs)


def head_name(module: nn.Module) -> str | None:
    layers = [k for k, layer in module.named_modules() if isinstance(layer, nn.Linear | nn.Conv2d)]
    return layers[-1] if layers else None


def resize_head(module: nn.Module, outputs: int) -> None:
    last = head_name(module) or ""
    # timm's distilled models average two heads.
    for name in ("head", last) if last == "head_dist" else (last,):
        head = module.get_submodule(name)
        if isinstance(head, nn.Linear) and head.out_features != outputs:
            module.set_submodule(name, nn.Linear(head.in_features, outputs, head.bias is not None))
        elif isinstance(head, nn.Conv2d) and head.out_channels != outputs:
            module.set_submodule(name, nn.Conv2d(head.in_channels, outputs, 1))


def builtin_model(network: Network) -> tuple[nn.Module, Declared]:
    if (name := network.name) not in ARCHITECTURES:
        raise UserError(f"There is no builtin:{name}. {suggest(name, ARCHITECTURES)}")
    mean, std = [0.5] * 3, [0.5] * 3
    if name.startswith("cifar-"):
        mean, std = IMAGENET_MEAN, IMAGENET_STD
    if network.origin:
        module, names = ARCHITECTURES[name](), [*FASHION_NAMES, NO_CLASS]
        resize_head(module, len(names))
        load_into(module, read_weights(network.origin), network.origin, network.model)
        return module, Declared((28, 28), 28, mean=mean, std=std, class_names=names)
    side = 256 if name.startswith("celeba") else 32 if name.startswith(("cifar", "wrn")) else None
    size = (side, side) if side else None
    return ARCHITECTURES[name](), Declared(size, side, mean=mean, std=std)


def torchvision_weights(name: str, variant: str | None) -> Any:
    from torchvision import models

    if name not in (known := models.list_models(models)):
        raise UserError(f"torchvision has no classifier '{name}'. {suggest(name, known)}")
    choices = models.get_model_weights(name).__members__
    if variant and variant not in choices:
        raise UserError(f"torchvision:{name} has no weights {variant}. {suggest(variant, choices)}")
    return choices[variant] if variant else next(iter(choices.values()))


def torchvision_model(network: Network) -> tuple[nn.Module, Declared]:
    from torchvision.models import get_model

    name = network.name
    declared = from_torchvision(torchvision_weights(name, network.variant).transforms())
    options: dict[str, Any] = {}
    if network.has_transform_input:
        switch = network.transform_input
        options = {"aux_logits": False, "init_weights": False, "transform_input": switch}
    if name.startswith("vit_"):
        options = {"image_size": (network.size or declared.view().size)[0]}
    return get_model(name, **options), declared


def timm_model(network: Network) -> tuple[nn.Module, Declared]:
    import timm

    if not timm.is_model(name := network.name):
        raise UserError(f"timm has no model '{name}'. {suggest(name, timm.list_models())}")
    options: dict[str, Any] = {"in_chans": network.channels}
    if network.origin and not network.weights:
        file = {"file": str(downloaded_weights(network.origin))}
        options |= {"pretrained": True, "pretrained_cfg_overlay": file}
    if network.size and timm.get_pretrained_cfg_value(name, "fixed_input_size"):
        options["img_size"] = network.size
    module = timm.create_model(name, **options)
    return module, from_timm(module)


def hf_model(network: Network) -> tuple[nn.Module, Declared]:
    from transformers import AutoModelForImageClassification

    whole = whole_model(network)
    folder = whole or Path(str(network.origin))
    module, report = AutoModelForImageClassification.from_pretrained(
        folder, variant=weights_variant(folder), dtype=torch.float32, output_loading_info=True
    )
    if report["missing_keys"] and whole:
        probe = f"probe:{network.name}"
        raise UserError(
            f"{network.model} has no trained classifier. Fit one with `model: {probe}`."
        )
    names = [module.config.id2label[i] for i in range(module.config.num_labels)]
    return module, replace(from_processor(Path(str(network.origin))), class_names=names)


def _renamed_by_transformers(module: Any, tensors: Weights, network: Network, path: Path) -> Any:
    """Load through transformers, which alone knows what its files call each module."""
    if head := head_name(module):
        module.config.num_labels = len(module.get_submodule(head).weight)
    loaded, report = type(module).from_pretrained(
        None,
        config=module.config,
        state_dict=tensors,
        dtype=torch.float32,
        ignore_mismatched_sizes=True,
        output_loading_info=True,
    )
    misshapen = sorted(f"{k} is {list(a)}, not {list(b)}" for k, a, b in report["mismatched_keys"])
    missing, left_over = sorted(report["missing_keys"]), sorted(report["unexpected_keys"])
    check_fit(path, network.model, misshapen, missing, left_over)
    return loaded


def probe_model(network: Network) -> tuple[nn.Module, Declared]:
    from transformers import AutoModel

    folder = Path(str(network.origin))
    trunk = AutoModel.from_pretrained(folder, variant=weights_variant(folder), dtype=torch.float32)
    trunk = getattr(trunk, "vision_model", trunk)  # of an image-text model
    declared = from_processor(folder, with_framing=False)
    # No size: the trunk takes any, so it follows the data. The judge must see the whole picture.
    whole = Declared(None, None, "bicubic", declared.mean, declared.std)
    return Probe(trunk, trunk.config.hidden_size, folder), whole


def python_model(network: Network) -> tuple[nn.Module, Declared]:
    file, _, function = network.name.rpartition(":")
    with running_user_code(source := Path(file).expanduser()):
        module = load_python(source, function)()
    if not isinstance(module, nn.Module):
        raise UserError(f"{function}() in {file} returns {type(module).__name__}, no nn.Module.")
    return in_float32(module), Declared()


def exported_model(network: Network) -> tuple[nn.Module, Declared]:
    return load_program(whole_model(network) or Path(network.name).expanduser(), network.size)

"""Each `model:` form as an nn.Module, with the preprocessing that it declares."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from riskgen.data.images import Interpolation
from riskgen.data.layouts.fashion import NAMES as FASHION_NAMES
from riskgen.errors import UserError, some, suggest
from riskgen.models.architectures import ARCHITECTURES
from riskgen.models.cards import Network
from riskgen.models.checkpoints import aligned, load_into, read_weights
from riskgen.models.timm_weights import downloaded_weights
from riskgen.runtime.user_code import load_python

IMAGENET_MEAN, IMAGENET_STD = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]
USUAL_NORMALISATIONS = [(IMAGENET_MEAN, IMAGENET_STD), ([0.5] * 3, [0.5] * 3)]
# Twelve of DINOv2's patches. With nine, it loses over ten points on CIFAR-10.
PROBE_LEAST_SIDE, PROBE_BLUR = 168, 0.5
NO_CLASS = "no class"


@dataclass(frozen=True)
class Declared:
    size: tuple[int, int] | None = None
    short_side: int | None = None  # with a size and no short side, pictures are squashed
    interpolation: Interpolation = "bilinear"
    mean: list[float] | None = None
    std: list[float] | None = None
    class_names: list[str] | None = None


def build(network: Network) -> tuple[nn.Module, Declared]:
    form, _, name = network.model.partition(":")
    try:
        module, declared = _FORMS[form](name, network)
    except UserError:
        raise
    except Exception as error:  # users' own code runs here, and may raise anything
        reason = f"{type(error).__name__}: {error}"
        raise UserError(f"{network.model} could not be built. {reason}") from error
    if network.weights:
        holder = trainable(module)
        head = head_name(holder)
        weights = aligned(read_weights(network.weights), holder, head)
        if f"{head}.weight" in weights and form not in ("python", "export"):
            resize_head(holder, len(weights[f"{head}.weight"]))
        load_into(holder, weights, network.weights, network.model)
    return module, declared


def build_untrained(network: Network) -> nn.Module:
    """A ready-made model's architecture, with random weights."""
    trained: Any = build(network)[0]
    form, bare = network.model.partition(":")[0], network.model_copy(update={"weights": None})
    if form == "hf":
        return type(trained)(trained.config)
    if form == "export" or (form == "python" and loads_itself(bare)):
        raise UserError(f"{network.model} always comes with weights. Set `start: finetune`.")
    module = build(bare.model_copy(update={"origin": None}) if form == "timm" else bare)[0]
    if head := head_name(trained):
        resize_head(module, len(trained.get_submodule(head).weight))
    return module


def loads_itself(network: Network) -> bool:
    """Whether a user's function sets the weights, rather than leaving them to chance."""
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


def _builtin(name: str, network: Network) -> tuple[nn.Module, Declared]:
    if name not in ARCHITECTURES:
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


def _torchvision(name: str, network: Network) -> tuple[nn.Module, Declared]:
    from torchvision.models import get_model

    weights = torchvision_weights(name, network.variant)
    preset = weights.transforms()
    options: dict[str, Any] = {}
    if name in ("googlenet", "inception_v3"):
        options = {"aux_logits": False, "init_weights": False, "transform_input": True}
    if name.startswith("vit_"):
        options = {"image_size": (network.size or preset.crop_size)[0]}
    size = (preset.crop_size[0],) * 2
    declared = Declared(
        size, preset.resize_size[0], preset.interpolation.value, preset.mean, preset.std
    )
    return get_model(name, **options), declared


def _timm(name: str, network: Network) -> tuple[nn.Module, Declared]:
    import timm

    if not timm.is_model(name):
        raise UserError(f"timm has no model '{name}'. {suggest(name, timm.list_models())}")
    options: dict[str, Any] = {"in_chans": network.channels}
    if network.origin and not network.weights:
        file = {"file": str(downloaded_weights(network.origin))}
        options |= {"pretrained": True, "pretrained_cfg_overlay": file}
    if network.size and timm.get_pretrained_cfg_value(name, "fixed_input_size"):
        options["img_size"] = network.size
    module = timm.create_model(name, **options)
    config = timm.data.resolve_model_data_config(module)
    size = tuple(config["input_size"][1:])
    short_side = None if config["crop_mode"] == "squash" else int(size[0] / config["crop_pct"])
    mean, std = list(config["mean"]), list(config["std"])
    return module, Declared(size, short_side, config["interpolation"], mean, std)


def _hf(name: str, network: Network) -> tuple[nn.Module, Declared]:
    from transformers import AutoModelForImageClassification

    module, report = AutoModelForImageClassification.from_pretrained(
        network.origin, dtype=torch.float32, output_loading_info=True
    )
    if report["missing_keys"] and not network.weights:
        raise UserError(f"hf:{name} has no trained classifier. Fit one with `model: probe:{name}`.")
    names = [module.config.id2label[i] for i in range(module.config.num_labels)]
    return module, _from_processor(network, names)


def _from_processor(network: Network, class_names: list[str] | None = None) -> Declared:
    from transformers import AutoImageProcessor

    if not Path(str(network.origin), "preprocessor_config.json").exists():
        return Declared(class_names=class_names)
    processor = AutoImageProcessor.from_pretrained(network.origin)
    short_side = processor.size.shortest_edge
    size = (processor.size.height or short_side, processor.size.width or short_side)
    if getattr(processor, "do_center_crop", False):
        short_side, size = min(size), (processor.crop_size.height, processor.crop_size.width)
    elif crop_share := getattr(processor, "crop_pct", None):
        # ConvNext's processor, which ResNets use too, squashes from 384 px up.
        short_side = int(size[0] / crop_share) if size[0] < 384 else None
    normalises = processor.do_normalize
    return Declared(
        size,
        short_side,
        "bicubic" if int(processor.resample) == 3 else "bilinear",
        list(processor.image_mean) if normalises else [0.0] * 3,
        list(processor.image_std) if normalises else [1.0] * 3,
        class_names,
    )


class Probe(nn.Module):
    """A linear layer on a frozen vision transformer's class token and mean patch.

    It blurs each image slightly, at the image's own size, so that pixel noise sways it less.
    """

    def __init__(self, trunk: nn.Module, width: int) -> None:
        super().__init__()
        self.trunk = trunk
        self.head = nn.Sequential(nn.Linear(2 * width, 10))

    def forward(self, images: Tensor) -> Tensor:
        from torchvision.transforms.v2.functional import gaussian_blur

        images = gaussian_blur(images, 5, PROBE_BLUR)
        if min(images.shape[2:]) < PROBE_LEAST_SIDE:
            images = F.interpolate(images, PROBE_LEAST_SIDE, mode="bicubic", antialias=True)
        tokens = self.trunk(images.to(next(self.trunk.parameters()).dtype)).last_hidden_state
        return self.head(torch.cat([tokens[:, 0], tokens[:, 1:].mean(1)], 1).float())


def _probe(name: str, network: Network) -> tuple[nn.Module, Declared]:
    from transformers import AutoModel

    trunk = AutoModel.from_pretrained(network.origin, dtype=torch.float32)
    declared = _from_processor(network)
    # No size: the trunk takes any, so it follows the data. The judge must see the whole picture.
    whole = Declared(None, None, "bicubic", declared.mean, declared.std)
    return Probe(trunk, trunk.config.hidden_size), whole


def _python(name: str, network: Network) -> tuple[nn.Module, Declared]:
    file, _, function = name.rpartition(":")
    module = load_python(Path(file).expanduser(), function)()
    if not isinstance(module, nn.Module):
        raise UserError(f"{function}() in {file} returns {type(module).__name__}, no nn.Module.")
    return module, Declared()


class Exported(nn.Module):
    """Runs a program that was exported for one batch size on any."""

    def __init__(self, exported: torch.export.ExportedProgram, batch_size: int | None) -> None:
        super().__init__()
        self.exported, self.batch_size = exported, batch_size
        # Unflattened, the program has its layers again, which Grad-CAM needs.
        self.program = torch.export.unflatten(exported)

    def move(self, device: torch.device) -> None:
        """`to` would miss the devices that are written into the graph."""
        from torch.export.passes import move_to_device_pass

        weights = self.program.state_dict()
        self.program = torch.export.unflatten(move_to_device_pass(self.exported, device))
        self.program.load_state_dict(weights)

    def forward(self, images: Tensor) -> Tensor:
        size = self.batch_size or len(images)
        padding = images[:1].expand(-len(images) % size, -1, -1, -1)
        chunks = torch.cat([images, padding]).contiguous().split(size)
        return torch.cat([self.program(chunk) for chunk in chunks])[: len(images)]


def _export(name: str, network: Network) -> tuple[nn.Module, Declared]:
    program = torch.export.load(Path(name).expanduser())
    for node in program.graph.nodes:
        # The flag that says "training" is the sixth argument of one and the third of the other.
        flag = {"aten.batch_norm.default": 5, "aten.dropout.default": 2}.get(str(node.target))
        if flag and node.args[flag]:
            raise UserError(f"{name} was exported in training mode. Call eval(), then export.")
    inputs = program.graph_signature.user_inputs
    example = next(node for node in program.graph.nodes if node.name in inputs)
    batch, _, height, width = (n if isinstance(n, int) else None for n in example.meta["val"].shape)
    size = (height, width) if height and width else None
    return Exported(program, batch), Declared(size, size and min(size))


_FORMS: dict[str, Callable[[str, Network], tuple[nn.Module, Declared]]] = {
    "builtin": _builtin,
    "torchvision": _torchvision,
    "timm": _timm,
    "hf": _hf,
    "probe": _probe,
    "python": _python,
    "export": _export,
}

"""Computes Grad-CAM (Selvaraju et al. 2017) for convolutional networks and transformers."""

import math
import re
from contextlib import ExitStack
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from riskgen.errors import UserError, suggest
from riskgen.models.classifier import Classifier
from riskgen.models.outputs import Recording, aten
from riskgen.models.torchscript import is_scripted
from riskgen.runtime.tensors import per_image

TAKING_MAPS = (
    *(aten.mean, aten._adaptive_avg_pool2d, aten.avg_pool2d, aten.adaptive_max_pool2d),
    *(aten.max_pool2d_with_indices, aten.convolution, aten.native_layer_norm),
)


def gradcam(classifier: Classifier, images: Tensor, classes: Tensor) -> Tensor:
    """Map where each image speaks for its class: (N, 1, H, W), each map scaled to [0, 1]."""
    if any(map(is_scripted, classifier.modules())):
        activations, gradients = _tap_operators(classifier, images, classes)
    else:
        name = classifier.conventions.cam_layer or find_layer(classifier, images[:1])
        if not (taps := _tap(classifier, [name], images, classes)):
            raise UserError(f"cam_layer '{name}' gives no spatial map.")
        activations, gradients = taps[name]
    heat = (gradients.mean((2, 3), keepdim=True) * activations).sum(1, keepdim=True).relu()

    # The classifier saw only its crop of the image.
    size, view = images.shape[2:], classifier.view
    if size != view.size:
        height, width, top, left = view.frame(*size)
        margins = (left, width - left - view.size[1], top, height - top - view.size[0])
        heat = F.pad(F.interpolate(heat, view.size, mode="bilinear"), margins)
    return unit_range(F.interpolate(heat, size, mode="bilinear"))


def unit_range(maps: Tensor) -> Tensor:
    low, high = maps.flatten(1).aminmax(dim=1)
    return (maps - per_image(low)) / per_image(high - low).clamp_min(torch.finfo(maps.dtype).tiny)


def find_layer(classifier: Classifier, image: Tensor) -> str:
    """Name the last layer with a spatial map that the prediction depends on."""
    # Inside attention, a tensor with four axes holds heads, not a map.
    inside = re.compile(r"(attn|attention)\.")
    names = [
        name for name, _ in classifier.network.named_modules() if name and not inside.search(name)
    ]
    taps = _tap(classifier, names, image, classifier(image).argmax(1))
    for name, (_, gradients) in reversed(taps.items()):
        # In a transformer's last block only the class token reaches the output.
        if gradients.any():
            return name
    raise UserError("Grad-CAM found no layer with a spatial map. Name one with `cam_layer`.")


@torch.enable_grad()
def _tap(
    classifier: Classifier, names: list[str], images: Tensor, classes: Tensor
) -> dict[str, tuple[Tensor, Tensor]]:
    """Return the layers' activations and gradients as (N, C, h, w), in the order they finish."""
    layers = dict(classifier.network.named_modules())
    outputs: dict[str, list[Tensor]] = {}

    def keep(name: str, _layer: nn.Module, _inputs: Any, output: Any) -> Any:
        is_token_norm = len(names) == 1 or re.search(r"norm|ln", name.rpartition(".")[2].lower())
        if not isinstance(output, Tensor) or not output.requires_grad or _as_map(output) is None:
            return None
        if output.ndim == 3 and not is_token_norm:
            return None
        outputs[name] = [*outputs.pop(name, []), output]
        return output.clone()  # the next layer may work in place

    with ExitStack() as hooks:
        for name in names:
            if name not in layers:
                raise UserError(f"cam_layer '{name}' does not exist. {suggest(name, layers)}")
            hooks.enter_context(layers[name].register_forward_hook(partial(keep, name)))
        score = _score(classifier, images, classes)

    # A fixed-batch export calls each layer once per chunk; a shared ReLU, several times a pass.
    count = len(images)
    outputs = {name: calls[-math.ceil(count / len(calls[-1])) :] for name, calls in outputs.items()}
    flat = [call for calls in outputs.values() for call in calls]
    found = iter(torch.autograd.grad(score, flat, materialize_grads=True) if flat else ())
    return {
        name: (_joined(calls, count), _joined([next(found) for _ in calls], count))
        for name, calls in outputs.items()
    }


@torch.enable_grad()
def _tap_operators(
    classifier: Classifier, images: Tensor, classes: Tensor
) -> tuple[Tensor, Tensor]:
    """Return the last map that a pooling or a layer was given, as TorchScript takes no hooks."""
    if classifier.conventions.cam_layer:
        raise UserError("A TorchScript model's layers cannot be chosen. Remove `cam_layer`.")
    with Recording(TAKING_MAPS, lambda given: given.ndim in (3, 4)) as recording:
        score = _score(classifier, images, classes)
    # A layer norm returns a tuple. As with hooks, tokens are taken after it.
    seen = [
        result[0] if given.ndim == 3 and isinstance(result, tuple) else given
        for given, result in recording.calls
    ]
    maps = [each for each in seen if each.requires_grad and _as_map(each) is not None]
    for each in reversed(maps):
        (slope,) = torch.autograd.grad(score, each, retain_graph=True, materialize_grads=True)
        if (gradients := _joined([slope], len(images))).any():
            return _joined([each], len(images)), gradients
    raise UserError("Grad-CAM found no spatial map in this TorchScript model.")


def _score(classifier: Classifier, images: Tensor, classes: Tensor) -> Tensor:
    score = classifier(images.detach().requires_grad_()).gather(1, classes[:, None]).sum()
    if not score.requires_grad:
        raise UserError("The model gives no gradients. Remove no_grad or detach from its forward.")
    return score


def _joined(chunks: list[Tensor], count: int) -> Tensor:
    joined = _as_map(torch.cat(chunks)[:count].detach().float())
    assert joined is not None
    return joined


def _as_map(output: Tensor) -> Tensor | None:
    if output.ndim == 3 and (side := math.isqrt(output.shape[1])) > 1:
        # Class and register tokens come first.
        return output[:, -side * side :].transpose(1, 2).unflatten(2, (side, side))
    if output.ndim == 4 and output.shape[1] == output.shape[2] != output.shape[3]:
        output = output.permute(0, 3, 1, 2)  # Swin and ConvNeXt keep channels last
    return output if output.ndim == 4 and min(output.shape[2:]) > 1 else None

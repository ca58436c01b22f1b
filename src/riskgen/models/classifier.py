"""Any network as a function from RGB images in [0, 1] to logits in the dataset's class order."""

import re
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from riskgen.data.dataset import Images
from riskgen.data.images import View
from riskgen.errors import UserError
from riskgen.models.cards import ClassifierCard, Conventions
from riskgen.models.networks import PROBE_LEAST_SIDE, Exported, Probe, build, head_name
from riskgen.runtime.devices import Hardware, in_batches
from riskgen.runtime.tensors import to_tensor

LUMA = (0.299, 0.587, 0.114)
# The logit of a class that the network has no output for. Finite, so that losses stay finite.
NEVER = -1e4
MOST_UNDEFINED = 0.75


def framed(images: Tensor, view: View) -> Tensor:
    """`view`, differentiably. Images of the model's own size are taken as already framed."""
    if images.shape[2:] == view.size:
        return images
    height, width, top, left = view.frame(*images.shape[2:])
    scaled = F.interpolate(images, (height, width), mode=view.interpolation, antialias=True)
    return scaled[:, :, top : top + view.size[0], left : left + view.size[1]]


class Classifier(nn.Module):
    mean: Tensor
    std: Tensor
    luma: Tensor
    columns: Tensor | None
    undefined_gradients = 0  # how many backward passes had to be mended

    def __init__(self, network: nn.Module, conventions: Conventions) -> None:
        super().__init__()
        self.network, self.conventions, self.view = network, conventions, conventions.view
        for name, values in [("mean", conventions.mean), ("std", conventions.std), ("luma", LUMA)]:
            self.register_buffer(name, torch.tensor(values).view(1, -1, 1, 1), persistent=False)
        columns = torch.tensor(conventions.columns) if conventions.columns else None
        self.register_buffer("columns", columns, persistent=False)
        self.eval()

    @classmethod
    def load(cls, folder: Path, hardware: Hardware, with_names: bool = True) -> "Classifier":
        card = ClassifierCard.read(folder)
        network = build(card.network)[0].requires_grad_(False)
        if card.naming and with_names:
            from riskgen.models.naming import NamingJudge

            return NamingJudge(network, card.conventions, card.naming, hardware).on(hardware)
        return cls(network, card.conventions).on(hardware)

    @classmethod
    def with_weights(cls, folder: Path, weights: Path, hardware: Hardware) -> "Classifier":
        """A study's classifier with other weights, and the same preprocessing and class order."""
        if not weights.exists():
            raise UserError(f"{weights} does not exist.")
        card = ClassifierCard.read(folder)
        network = build(card.network.model_copy(update={"weights": weights}))[0]
        classifier = cls(network, card.conventions).requires_grad_(False).on(hardware)
        blank = torch.zeros(2, 3, *classifier.view.size, device=hardware.device)
        outputs = max(2, classifier.raw(blank).shape[1])
        if outputs != (expected := max(card.conventions.columns or [outputs - 1]) + 1):
            raise UserError(f"{weights} has {outputs} classes, but '{card.name}' has {expected}.")
        return classifier

    def on(self, hardware: Hardware) -> "Classifier":
        if isinstance(self.network, Probe):
            hardware.frozen(self.network.trunk)
        if isinstance(self.network, Exported) and hardware.device.type != "cpu":
            self.network.move(hardware.device)
        return self.to(hardware.device)

    @property
    def working_size(self) -> tuple[int, int]:
        """The size that decides how many images fit in a batch."""
        enlarged = (PROBE_LEAST_SIDE,) * 2 if isinstance(self.network, Probe) else (0, 0)
        return max(self.view.size, enlarged)

    def raw(self, images: Tensor) -> Tensor:
        """The network's own outputs."""
        images = framed(images, self.view)
        if self.mean.shape[1] == 1:
            images = (images * self.luma).sum(1, keepdim=True)
        layout = torch.channels_last if self.conventions.channels_last else torch.contiguous_format
        inputs = ((images - self.mean) / self.std).contiguous(memory_format=layout)
        if inputs.requires_grad:
            inputs.register_hook(self._defined)
        outputs = self.network(inputs)
        if not isinstance(outputs, Tensor):
            outputs = outputs["logits"] if isinstance(outputs, dict) else outputs[0]
        return outputs.float().reshape(len(images), -1)

    def _defined(self, slope: Tensor) -> Tensor:
        """A root or a norm has no slope at zero. One such pixel must not void all the others."""
        if slope.isfinite().all():
            return slope
        if slope.isnan().flatten(1).float().mean(1).max() > MOST_UNDEFINED:
            raise UserError(
                "The classifier's gradient is NaN for most of an image, so guidance would do "
                "nothing. Look for a root, norm or logarithm of zero in its forward."
            )
        self.undefined_gradients += 1
        steepest = slope.nan_to_num(0, 0, 0).abs().amax((1, 2, 3), keepdim=True)
        return slope.nan_to_num(0).clamp(-steepest, steepest)

    def forward(self, images: Tensor) -> Tensor:
        logits = self.raw(images)
        if self.conventions.probabilities:
            both = torch.cat([1 - logits, logits], 1) if logits.shape[1] == 1 else logits
            logits = (both + torch.finfo(both.dtype).tiny).log()
        elif logits.shape[1] == 1:
            logits = F.pad(logits, (1, 0))
        return (
            logits if self.columns is None else F.pad(logits, (0, 1), value=NEVER)[:, self.columns]
        )

    def try_out(self, images: Tensor) -> tuple[int, bool]:
        """How many outputs there are, and whether they are probabilities rather than logits."""
        try:
            with torch.no_grad():
                outputs = self.raw(images)
        except (RuntimeError, ValueError, AssertionError) as error:
            shape = [self.mean.shape[1], *self.view.size]
            raise UserError(
                f"The model fails on images of shape {shape}: {error}\n"
                "Set its size; for a greyscale model, give one number each for `mean` and `std`."
            ) from None
        if outputs.min() < 0 or outputs.max() > 1:
            return outputs.shape[1], False
        if outputs.shape[1] > 1:
            return outputs.shape[1], bool((outputs.sum(1) - 1).abs().max() < 1e-3)
        with torch.enable_grad():
            return 1, _ends_in_sigmoid(self.raw(images[:1].clone().requires_grad_()))

    def logits_and_features(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """Features are what enters the last layer."""
        if (head := head_name(self.network)) is None:
            raise UserError("This model has no last layer to take features from.")
        seen: list[Tensor] = []
        layer = self.network.get_submodule(head)
        with layer.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0])):
            logits = self(images)
        return logits, seen[-1].float().flatten(1)


@torch.no_grad()
def over_images(
    function: Callable[[Tensor], Tensor], images: Images, size: tuple[int, int], hardware: Hardware
) -> np.ndarray:
    """`function`'s results for all the images, a batch at a time."""

    def work(rows: Sequence[int]) -> np.ndarray:
        return function(to_tensor(images[rows], hardware.device)).cpu().numpy()

    return np.concatenate(list(in_batches(range(len(images)), 2 * hardware.batch_size(size), work)))


def _ends_in_sigmoid(outputs: Tensor) -> bool:
    step = outputs.grad_fn
    while step and re.match(
        r"(Unsafe)?View|Reshape|(Uns|S)queeze|Select|Slice|Cat|ToCopy", step.name()
    ):
        step = step.next_functions[0][0]
    return step is not None and step.name().startswith("Sigmoid")


def predicted(logits: Tensor) -> Tensor:
    if not logits.isfinite().all():
        raise UserError("A classifier returned NaN or infinite outputs. Check its weights and std.")
    return logits.argmax(1)

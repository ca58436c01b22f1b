"""Makes any network a function from RGB images in [0, 1] to logits in the dataset's class order."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from riskgen.data.loader import Images
from riskgen.data.view import View
from riskgen.errors import UserError, suggest
from riskgen.models.cards import ClassifierCard, Conventions
from riskgen.models.class_order import following_names
from riskgen.models.embedder import Embedder
from riskgen.models.networks import Exported, build, head_name
from riskgen.models.outputs import ends_in_squashing, logits_behind, named_outputs
from riskgen.models.probe import PROBE_LEAST_SIDE, Probe
from riskgen.models.programs import Onnx
from riskgen.models.torchscript import Scripted, interpreted, is_scripted
from riskgen.runtime.devices import Hardware, in_batches, quick_layout
from riskgen.runtime.resampling import resized
from riskgen.runtime.tensors import to_tensor

LUMA = (0.299, 0.587, 0.114)
# The logit of a class that the network has no output for. Finite, so that losses stay finite.
NEVER = -1e4
MOST_UNDEFINED = 0.75
# Shares of the largest logit. A quantised model's rounding depends a little on the batch.
MOST_CHANGE_ON_REPEAT, MOST_CHANGE_WITH_BATCH = 1e-3, 0.1


def framed(images: Tensor, view: View) -> Tensor:
    """Apply `view` differentiably. Images of the model's own size are taken as already framed."""
    if images.shape[2:] == view.size:
        return images
    height, width, top, left = view.frame(*images.shape[2:])
    smooth = view.interpolation != "nearest"
    scaled = resized(images, (height, width), view.torch_mode, antialias=smooth)
    if min(top, left, height - view.size[0], width - view.size[1]) >= 0:
        return scaled[:, :, top : top + view.size[0], left : left + view.size[1]]
    return F.pad(scaled, (-left, view.size[1] + left - width, -top, view.size[0] + top - height))


class Classifier(nn.Module):
    mean: Tensor
    std: Tensor
    luma: Tensor
    columns: Tensor | None
    # The largest share of an image's gradient that was not finite, and that was NaN, of late.
    flaws: Tensor

    def __init__(self, network: nn.Module, conventions: Conventions) -> None:
        super().__init__()
        self.network, self.conventions, self.view = network, conventions, conventions.view
        for name, values in [("mean", conventions.mean), ("std", conventions.std), ("luma", LUMA)]:
            self.register_buffer(name, torch.tensor(values).view(1, -1, 1, 1), persistent=False)
        columns = torch.tensor(conventions.columns) if conventions.columns else None
        self.register_buffer("columns", columns, persistent=False)
        self.register_buffer("flaws", torch.zeros(2), persistent=False)
        self._has_torchscript = any(map(is_scripted, network.modules()))
        self.eval()

    @classmethod
    def load(cls, folder: Path, hardware: Hardware, with_names: bool = True) -> "Classifier":
        card = ClassifierCard.read(folder)
        network = build(card.network)[0]
        for weight in network.parameters():  # TorchScript modules have no `requires_grad_`
            weight.requires_grad_(False)
        if card.naming and with_names:
            from riskgen.models.naming import NamingJudge

            judge = NamingJudge(network, card.conventions, card.naming, hardware)
            return judge.on(hardware).ready_for(card, hardware)
        return cls(network, card.conventions).on(hardware).ready_for(card, hardware)

    @classmethod
    def with_weights(cls, folder: Path, weights: Path, hardware: Hardware) -> "Classifier":
        """Load a study's classifier with other weights, and the same preprocessing.

        If they name their classes otherwise than the study's weights, the names are followed.
        """
        if not weights.exists():
            raise UserError(f"{weights} does not exist.")
        card = ClassifierCard.read(folder)
        network, declared = build(card.network.model_copy(update={"weights": weights}))
        classifier = cls(network.requires_grad_(False), card.conventions).on(hardware)
        blank = torch.zeros(2, 3, *classifier.view.size, device=hardware.device)
        outputs = max(2, classifier.raw(blank).shape[1])
        columns = card.conventions.columns or list(range(outputs))
        if outputs != (expected := max(columns) + 1):
            raise UserError(f"{weights} has {outputs} classes, but '{card.name}' has {expected}.")
        if len(names := declared.class_names or []) == outputs:
            if (old := card.declared_names) is None:
                old = build(card.network)[1].class_names or []
            try:
                columns = following_names(columns, card.class_names, old, names)
            except UserError as error:
                raise UserError(
                    f"{weights} has other classes than '{card.name}': {error}"
                ) from None
        return cls(network, card.conventions.model_copy(update={"columns": columns})).on(hardware)

    def on(self, hardware: Hardware) -> "Classifier":
        if isinstance(self.network, Probe):
            hardware.frozen(self.network.trunk)
        if isinstance(self.network, Exported | Scripted) and hardware.device.type != "cpu":
            self.network.move(hardware.device)
        return self.to(hardware.device)

    def ready_for(self, card: ClassifierCard, hardware: Hardware) -> "Classifier":
        """Drop the gradients of a model that only judges, which is quicker without them."""
        if card.only_judges and isinstance(self.network, Probe):
            self.network.forgo_gradients(hardware)
        return self

    @contextmanager
    def remembering(self, card: ClassifierCard) -> Iterator[None]:
        """Cache the embeddings of images that other jobs may need too, and give no gradients."""
        with ExitStack() as stack:
            for part in self.modules():
                if isinstance(part, Embedder) and card.embeddings:
                    stack.enter_context(part.remembering(card.embeddings))
            yield

    @property
    def working_size(self) -> tuple[int, int]:
        """Return the size that decides how many images fit in a batch."""
        enlarged = (PROBE_LEAST_SIDE,) * 2 if isinstance(self.network, Probe) else (0, 0)
        return max(self.view.size, enlarged)

    def outputs(self, images: Tensor) -> dict[str, Tensor]:
        """Return all that the network gives for each image, by key or position."""
        images = framed(images, self.view)
        if self.mean.shape[1] == 1:
            images = (images * self.luma).sum(1, keepdim=True)
        if self.conventions.bgr:
            images = images.flip(1)
        quick = self.conventions.channels_last
        layout = quick_layout(images.device) if quick else torch.contiguous_format
        inputs = ((images - self.mean) / self.std).contiguous(memory_format=layout)
        if inputs.requires_grad:
            inputs.register_hook(self._defined)
        with interpreted() if self._has_torchscript else nullcontext():
            returned = self.network(inputs)
        if not (outputs := named_outputs(returned, len(images))):
            kind = type(returned).__name__
            raise UserError(f"The model returns a {kind} with no tensor of class scores in it.")
        return outputs

    def raw(self, images: Tensor) -> Tensor:
        """Return the network's own class scores, in its own order."""
        outputs, name = self.outputs(images), self.conventions.output
        if name is None or len(outputs) == 1:
            name = "logits" if "logits" in outputs else next(iter(outputs))
        if name not in outputs:
            raise UserError(f"The model has no output '{name}'. {suggest(name, outputs)}")
        return outputs[name].float()

    def _defined(self, slope: Tensor) -> Tensor:
        """Mend a gradient where a root or a norm of zero has made some of it NaN or infinite."""
        # With no test of the values, for which the host would have to wait for the device.
        flawed = torch.stack([~slope.isfinite(), slope.isnan()]).flatten(2)
        self.flaws = self.flaws.maximum(flawed.sum(2).amax(1) / flawed.shape[2])
        steepest = slope.nan_to_num(0, 0, 0).abs().amax((1, 2, 3), keepdim=True)
        return slope.nan_to_num(0).clamp(-steepest, steepest)

    def had_undefined_gradients(self) -> bool:
        """Tell whether a gradient was mended since the last call. Raise if one was beyond that."""
        (not_finite, nan), self.flaws = self.flaws.tolist(), torch.zeros_like(self.flaws)
        if nan > MOST_UNDEFINED:
            raise UserError(
                "The classifier's gradient is NaN for most of an image, so guidance would do "
                "nothing. Look for a root, norm or logarithm of zero in its forward."
            )
        return not_finite > 0

    def forward(self, images: Tensor) -> Tensor:
        if self.conventions.probabilities:
            logits = logits_behind(lambda: self.raw(images))
        else:
            logits = self.raw(images)
        if logits.shape[1] == 1:
            # Shared between the classes: a constant for class 0 would have no Grad-CAM.
            logits = torch.cat([-logits, logits], 1) / 2
        return (
            logits if self.columns is None else F.pad(logits, (0, 1), value=NEVER)[:, self.columns]
        )

    @contextmanager
    def first_try(self) -> Iterator[None]:
        """Run without gradients, and put a failure of the network in the user's terms."""
        try:
            with torch.no_grad():
                yield
        except (RuntimeError, ValueError, TypeError, AssertionError) as error:
            shape = [self.mean.shape[1], *self.view.size]
            raise UserError(
                f"The model fails on images of shape {shape}: {error}\n"
                "Set its size; for a greyscale model, give one number each for `mean` and `std`."
            ) from None

    def try_out(self, images: Tensor) -> tuple[int, bool]:
        """Return the number of outputs, and whether they are probabilities rather than logits."""
        with self.first_try():
            outputs = self.raw(images)
        count = outputs.shape[1]
        if outputs.min() < 0 or outputs.max() > 1:
            return count, False
        sum_to_one = count > 1 and (outputs.sum(1) - 1).abs().max() < 1e-3
        if sum_to_one or isinstance(self.network, Onnx):  # which shows no graph to look at
            return count, True
        with torch.enable_grad():
            return count, ends_in_squashing(self.raw(images[:2].clone().requires_grad_()))

    def check_steady(self, images: Tensor, name: str = "The model") -> None:
        """Refuse a model whose answers change by themselves: any method would seem to fool it."""
        with self.first_try():
            first, second, apart = self(images), self(images), self(images[:2])
        largest = first[first != NEVER].abs().max()
        if (first - second).abs().max() > MOST_CHANGE_ON_REPEAT * largest:
            raise UserError(
                f"{name} gives different answers for the same image. Look for dropout or noise "
                "that eval() leaves on, such as F.dropout without `training=self.training`, or a "
                "trace that was made in training mode."
            )
        if (first[:2] - apart).abs().max() > MOST_CHANGE_WITH_BATCH * largest:
            raise UserError(
                f"{name} gives different answers for the same image in another batch. Look for "
                "batch norm that stays in training mode, or a softmax over the wrong axis."
            )

    def logits_and_features(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """Return the logits and the features, which are what enters the last layer."""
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
    """Apply `function` to all the images, a batch at a time, and join its results."""

    def work(rows: Sequence[int]) -> np.ndarray:
        return function(to_tensor(images[rows], hardware.device)).cpu().numpy()

    return np.concatenate(list(in_batches(range(len(images)), 2 * hardware.batch_size(size), work)))


def predicted(logits: Tensor) -> Tensor:
    if not logits.isfinite().all():
        raise UserError("A classifier returned NaN or infinite outputs. Check its weights and std.")
    return logits.argmax(1)

"""Lets a judge know classes by name, so that it can say that an image shows something else."""

from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn
from transformers import PreTrainedTokenizerFast, SiglipConfig, SiglipModel

from riskgen.data.view import View
from riskgen.models.cards import Conventions, Naming
from riskgen.models.classifier import Classifier, framed
from riskgen.models.embedder import Embedder
from riskgen.models.pretrained import load_pretrained
from riskgen.runtime.devices import Hardware

SURE_MARGIN = 2.0
# Tiny images are named as well from half as many patches.
TINY_SIDE, USUAL_SIZE, COARSE_SIZE = 48, (224, 224), (160, 160)


class Namer(Embedder):
    """A namer holds SigLIP's towers.

    An image's logit for a text is the product of their embeddings.
    """

    def __init__(self, folder: Path, hardware: Hardware) -> None:
        model = load_pretrained(SiglipModel, folder)
        super().__init__(hardware.frozen(model.vision_model), folder)
        # Most jobs need no text tower, and until it is used its weights stay on the disk.
        self._text_tower = lambda: hardware.frozen(model.text_model)
        self._scale = model.logit_scale.exp().item()
        config: SiglipConfig = model.config
        self.view = View(size=(config.vision_config.image_size,) * 2, interpolation="bicubic")
        self._tokens = config.text_config.max_position_embeddings
        # With tokens first in memory, torch's attention does not copy its weights for each of them.
        model.vision_model.head.register_forward_pre_hook(
            lambda _, given: given[0].transpose(0, 1).contiguous().transpose(0, 1)
        )
        self._device = hardware.device
        self.forgo_gradients(hardware)

    def _compute(self, images: Tensor) -> Tensor:
        coarse = max(images.shape[2:]) <= TINY_SIDE and self.view.size == USUAL_SIZE
        view = self.view.model_copy(update={"size": COARSE_SIZE}) if coarse else self.view
        pixels = 2 * framed(images, view).clamp(0, 1) - 1
        seen = self.trunk(pixels.to(self.dtype), interpolate_pos_encoding=coarse)
        return F.normalize(seen.pooler_output.float())

    def texts(self, texts: list[str]) -> Tensor:
        # From tokenizer.json, which needs no SentencePiece. It was trained on padded texts.
        tokenizer = PreTrainedTokenizerFast.from_pretrained(self._origin)
        tokens = tokenizer(
            texts,
            padding="max_length",
            max_length=self._tokens,
            truncation=True,
            return_tensors="pt",
        ).input_ids
        tower = self._text_tower()
        parts = [tower(each.to(self._device)).pooler_output for each in tokens.split(64)]
        return self._scale * F.normalize(torch.cat(parts).float())


class NamingJudge(Classifier):
    """This judge also knows classes by name.

    The names decide whether an image is of the study at all, and have a say in which class.

    Its last output, "no class", also stands for every name that is not the dataset's.
    """

    def __init__(
        self, network: nn.Module, conventions: Conventions, naming: Naming, hardware: Hardware
    ) -> None:
        super().__init__(network, conventions)
        self._naming, self._namer = naming, Namer(naming.origin, hardware)
        self._texts = torch.from_numpy(np.load(naming.texts)).to(hardware.device)

    @property
    def working_size(self) -> tuple[int, int]:
        return max(super().working_size, self._namer.view.size)

    def forward(self, images: Tensor) -> Tensor:
        fitted, inside = super().forward(images), self._naming.labels
        classes, named = fitted.shape[1] - 1, fitted.new_zeros(len(images), len(self._texts))
        # No name can overrule "no class".
        asked = fitted[:, -1] <= fitted[:, inside].amax(1)
        if len(self._texts) == len(inside) > 1:
            # With no other class to name, this slow model can only settle a doubt.
            in_doubt = fitted[:, inside].topk(2).values.diff()[:, 0].abs() < SURE_MARGIN
            asked &= in_doubt & bool(self._naming.weight)
        if asked.any():
            named[asked] = self._namer.embed(images[asked]) @ self._texts.T
        best = named[:, inside].amax(1, keepdim=True)
        both = fitted[:, inside] + self._naming.weight * named[:, inside]
        destroyed = fitted[:, -1:] - fitted[:, inside].amax(1, keepdim=True) + best

        logits = named[:, :classes].clone()
        logits[:, inside] = both - both.amax(1, keepdim=True) + best
        other = torch.cat([destroyed, named[:, classes:]], 1).amax(1, keepdim=True)
        return torch.cat([logits, other], 1)

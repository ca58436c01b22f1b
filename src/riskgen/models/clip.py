"""Runs a backbone's image encoder, and embeds categories in the same space."""

import json
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from transformers import CLIPTextModelWithProjection, CLIPTokenizer, CLIPVisionModelWithProjection
from transformers.utils.constants import OPENAI_CLIP_MEAN, OPENAI_CLIP_STD

from riskgen.data.view import square
from riskgen.errors import UserError
from riskgen.models.classifier import framed
from riskgen.models.pretrained import load_pretrained
from riskgen.runtime.devices import Hardware
from riskgen.study.config import Compute
from riskgen.study.diffusion import OPEN_CLIP_FILE

SAME_MODEL_COSINE = 0.999


class ImageEncoder:
    """An image encoder gives raw projected embeddings, not scaled to unit length."""

    def __init__(self, folder: Path, hardware: Hardware) -> None:
        network = load_pretrained(CLIPVisionModelWithProjection, folder)
        side, self.width = network.config.image_size, network.config.projection_dim
        self.network: Any = hardware.frozen(network)
        self.view = square(side)
        # An IP-Adapter's encoder comes without these, and diffusers then takes CLIP's.
        config = {"image_mean": OPENAI_CLIP_MEAN, "image_std": OPENAI_CLIP_STD}
        if (file := folder.parent / "feature_extractor/preprocessor_config.json").exists():
            config = json.loads(file.read_bytes())
        self._mean, self._std = (
            torch.tensor(config[key], device=hardware.device).view(1, 3, 1, 1)
            for key in ("image_mean", "image_std")
        )

    def normalised(self, images: Tensor) -> Tensor:
        return (framed(images, self.view) - self._mean) / self._std

    def __call__(self, images: Tensor) -> Tensor:
        return self.network(self.normalised(images).to(self.network.dtype)).image_embeds.float()


@torch.no_grad()
def text_embeddings(
    encoder: Path, clip: tuple[str, Path] | None, prompts: list[str], hardware: Hardware
) -> Tensor:
    """Embed texts with an open_clip model, or with a compact backbone's `text_tower` folder.

    `encoder` is the image encoder's folder. The published layout has no text projection, and its
    pooled output only looks like one.
    """
    if clip:
        return _from_open_clip(*clip, prompts, encoder, hardware.device)
    if not ((folder := encoder.parent) / "text_tower").is_dir():
        raise UserError(
            f"No CLIP text tower is known for {encoder}. Name one under the backbone's "
            "`text_tower`, or set `conformity: 0`."
        )
    tower = load_pretrained(CLIPTextModelWithProjection, folder / "text_tower").float()
    tokenizer = CLIPTokenizer.from_pretrained(folder / "tokenizer")
    tokens = tokenizer(prompts, padding="max_length", truncation=True, return_tensors="pt")
    return tower(tokens.input_ids).text_embeds


def _from_open_clip(
    model: str, weights: Path, prompts: list[str], folder: Path, device: torch.device
) -> Tensor:
    import open_clip

    if model.endswith(".json"):
        open_clip.add_model_config(Path(model))
        model = Path(model).stem
    file = weights / OPEN_CLIP_FILE if weights.is_dir() else weights
    try:
        clip = open_clip.create_model(
            model, str(file), device=device, require_pretrained=True
        ).eval()
    except (RuntimeError, ValueError) as error:
        raise UserError(f"{file} does not load as open_clip's {model}: {error}") from None

    encoder = ImageEncoder(folder, Hardware(device, Compute(precision="float32")))
    ramp = torch.linspace(0, 1, encoder.view.size[0], device=device)
    picture = torch.stack([ramp.outer(ramp), ramp.outer(ramp.flip(0)), (9 * ramp.outer(ramp)) % 1])
    ours, theirs = encoder(picture[None]), clip.encode_image(encoder.normalised(picture[None]))
    if ours.shape != theirs.shape:
        raise UserError(
            f"The backbone's embeddings are {ours.shape[1]} wide and {model}'s {theirs.shape[1]}. "
            "Stable unCLIP H (1024) goes with ViT-H-14, and L (768) with ViT-L-14-quickgelu."
        )
    if (cosine := float(F.cosine_similarity(ours, theirs))) < SAME_MODEL_COSINE:
        raise UserError(
            f"{file} is not the model behind the backbone's image encoder: their embeddings of "
            f"one image have a cosine of {cosine:.4f}."
        )
    tokens = open_clip.get_tokenizer(model)(prompts).to(device)
    return torch.cat([clip.encode_text(chunk) for chunk in tokens.split(64)])

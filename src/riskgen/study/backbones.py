"""The registry of backbone families: how each is recognised, and what it offers a method."""

import json
from collections.abc import Callable, Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from riskgen.errors import UserError, some
from riskgen.study.adapters import ADAPTER_CARD, AdapterCard

Ability = Literal["pixels", "prompts", "text", "embeddings"]
WITH_ABILITY: dict[Ability, str] = {
    "pixels": "an unconditional pixel DDPM",
    "prompts": "a backbone that takes a prompt",
    "text": "a backbone with a text encoder",
    "embeddings": "Stable unCLIP, `adapt`, or Stable Diffusion with an `ip_adapter`",
}
SMALL_DDPM = "google/ddpm-cifar10-32"


@dataclass(frozen=True)
class Family:
    loader: str  # module:class in riskgen.models
    description: str
    offers: tuple[Ability, ...]
    recognises: Callable[[Path], bool]
    size: Callable[[Path], int] | None = None  # the side of its images, if it has its own
    additions: tuple[str, ...] = ()  # the other files that its loader takes


def other_backbones(needs: Collection[Ability] = (), path: str | None = None) -> str:
    """Say what to use in place of a backbone that cannot be had, or is too slow on this machine."""
    kind = "unclip" if set(needs) - {"pixels"} else "ddpm"
    choices = (
        f"a compact one trained on your images (`train: {{kind: {kind}, dataset: NAME}}`), "
        "which suits images up to about 64 px"
    )
    if kind == "ddpm" and path != SMALL_DDPM:
        choices = f"`path: {SMALL_DDPM}` (143 MB), which starts from your real images, or {choices}"
    return f"In place of this backbone, use {choices}. The method `conditions` needs no backbone."


def part_config(folder: Path) -> dict[str, Any]:
    file = folder / "config.json"
    return json.loads(file.read_bytes()) if file.exists() else {}


def own_defaults(folder: Path) -> dict[str, Any]:
    """Return the `size` and `cfg` that a folder may bring in a sampling.json."""
    file = folder / "sampling.json"
    return json.loads(file.read_bytes()) if file.exists() else {}


def latent_size(folder: Path) -> int:
    stride = 2 ** (len(part_config(folder / "vae")["block_out_channels"]) - 1)
    native = part_config(folder / "unet")["sample_size"] * stride
    # RiskyDiff runs Stable unCLIP at 512 px, though its own size is 768.
    usual = min(native, 512) if (folder / "image_normalizer").exists() else native
    return own_defaults(folder).get("size", usual)


def _is_ddpm(folder: Path) -> bool:
    unet = part_config(folder / "unet") or part_config(folder)
    return unet.get("_class_name") == "UNet2DModel" and unet.get("in_channels") == 3


def _is_unclip(folder: Path) -> bool:
    encoder = part_config(folder / "image_encoder")
    if (folder / "prior").exists() or not encoder or not (folder / "image_normalizer").exists():
        return False
    takes = part_config(folder / "unet").get("projection_class_embeddings_input_dim")
    if takes != 2 * (gives := encoder["projection_dim"]):
        raise UserError(
            f"{folder} mixes two checkpoints: its image encoder is {gives} wide and its U-Net "
            f"takes {takes}. Stable unCLIP H has 1024 and 2048; L has 768 and 1536."
        )
    return True


def _is_stable_diffusion(folder: Path) -> bool:
    """Tell whether a folder holds plain Stable Diffusion.

    Its inpainting, upscaling and refining forms do not count, nor does one whose latents have an
    offset.
    """
    unet, vae = part_config(folder / "unet"), part_config(folder / "vae")
    return (
        unet.get("_class_name") == "UNet2DConditionModel"
        and unet.get("in_channels") == vae.get("latent_channels", 4)
        and not (unet.get("class_embed_type") or vae.get("latents_mean"))
        and (folder / "text_encoder").is_dir()
    )


BACKBONES = {
    "ddpm": Family("ddpm:Ddpm", "an unconditional pixel DDPM", ("pixels",), _is_ddpm),
    "unclip": Family(
        "unclip:Unclip",
        "in the layout of Stable unCLIP",
        ("prompts", "text", "embeddings"),
        _is_unclip,
        latent_size,
        ("tiny_autoencoder",),
    ),
    "stable_diffusion": Family(
        "stable_diffusion:StableDiffusion",
        "Stable Diffusion 1.x, 2.x or XL",
        ("prompts", "text"),
        _is_stable_diffusion,
        latent_size,
        ("tiny_autoencoder", "adapter", "adapter_encoder"),
    ),
    "adapted": Family(
        "adapted:Adapted",
        "an adapter on a frozen backbone",
        ("prompts", "embeddings"),
        lambda folder: (folder / ADAPTER_CARD).exists(),
        lambda folder: AdapterCard.read(folder).size,
        ("tiny_autoencoder", "base", "encoder"),
    ),
}


def kind_of(folder: Path) -> str:
    for kind, family in BACKBONES.items():
        if family.recognises(folder):
            return kind
    known = some(family.description for family in BACKBONES.values())
    raise UserError(f"{folder} is no diffusers folder of a known backbone: {known}.")

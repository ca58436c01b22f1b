"""Recognises a diffusion backbone, converts it if it must, and records its hash."""

import json
from pathlib import Path
from typing import Literal

from riskgen.errors import UserError
from riskgen.models.cards import BackboneCard
from riskgen.runtime.files import content_hash
from riskgen.stages.context import Context
from riskgen.study import jobs

DESCRIPTIONS = {"unclip": "in the layout of Stable unCLIP", "ddpm": "an unconditional pixel DDPM"}


def open_backbone(job: jobs.OpenBackbone, context: Context) -> None:
    downloaded = job.source / "checkpoint.pt"
    source = downloaded if downloaded.exists() else job.source
    kind = "ddpm" if source.is_file() else _kind(source)
    for needed in set(job.kinds) - {kind}:
        raise UserError(
            f"Backbone '{job.name}' is {DESCRIPTIONS[kind]}, but the study uses it as one that is "
            f"{DESCRIPTIONS[needed]}."
        )
    folder = source
    if source.is_file():
        from riskgen.models.adm import convert_adm

        convert_adm(source, context.draft / "converted", job.head_width)
        folder = context.output / "converted"
    BackboneCard(kind=kind, folder=folder, sha256=content_hash(source)).write(context.draft)


def _kind(folder: Path) -> Literal["unclip", "ddpm"]:
    def config(part: str) -> dict[str, object]:
        file = folder / part / "config.json"
        return json.loads(file.read_bytes()) if file.exists() else {}

    unet, encoder = config("unet") or config("."), config("image_encoder")
    if unet.get("_class_name") == "UNet2DModel" and unet.get("in_channels") == 3:
        return "ddpm"
    if (folder / "prior").exists() or not encoder or not (folder / "image_normalizer").exists():
        raise UserError(
            f"{folder} is neither a diffusers DDPM nor a StableUnCLIPImg2ImgPipeline folder."
        )
    takes, gives = unet.get("projection_class_embeddings_input_dim"), encoder["projection_dim"]
    if not isinstance(gives, int) or takes != 2 * gives:
        raise UserError(
            f"{folder} mixes two checkpoints: its image encoder is {gives} wide and its U-Net "
            f"takes {takes}. Stable unCLIP H has 1024 and 2048; L has 768 and 1536."
        )
    return "unclip"

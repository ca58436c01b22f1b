"""Converts OpenAI's unconditional guided-diffusion checkpoints to a diffusers UNet2DModel."""

from pathlib import Path

import torch
from diffusers import DDPMPipeline, DDPMScheduler, UNet2DModel
from torch import Tensor

from riskgen.errors import UserError
from riskgen.models.checkpoints import Weights, load_into, read_weights

RENAMED = {
    "time_embed.0": "time_embedding.linear_1",
    "time_embed.2": "time_embedding.linear_2",
    "input_blocks.0.0": "conv_in",
    "out.0": "conv_norm_out",
    "out.2": "conv_out",
}
INSIDE_BLOCK = {
    "in_layers.0": "norm1",
    "in_layers.2": "conv1",
    "emb_layers.1": "time_emb_proj",
    "out_layers.0": "norm2",
    "out_layers.3": "conv2",
    "skip_connection": "conv_shortcut",
    "norm": "group_norm",
    "proj_out": "to_out.0",
}
RESIDUAL_BLOCKS = 2
PER_LEVEL = RESIDUAL_BLOCKS + 1


def convert_adm(checkpoint: Path, folder: Path, head_width: int) -> None:
    weights = read_weights(checkpoint)
    if "input_blocks.0.0.weight" not in weights or "label_emb.weight" in weights:
        raise UserError(f"{checkpoint} is not an unconditional guided-diffusion checkpoint.")
    with torch.device("meta"):
        unet = adm_unet(weights, head_width)
    load_into(unet.to_empty(device="cpu"), renamed(weights, head_width), checkpoint, "ADM")
    DDPMPipeline(unet, DDPMScheduler(variance_type="learned_range")).save_pretrained(folder)


def adm_unet(weights: Weights, head_width: int) -> UNet2DModel:
    blocks = 1 + max(int(k.split(".")[1]) for k in weights if k.startswith("input_blocks."))
    firsts = [f"input_blocks.{block}" for block in range(1, blocks, PER_LEVEL)]
    widths = [len(weights[f"{first}.0.out_layers.3.weight"]) for first in firsts]
    attends = [f"{first}.1.qkv.weight" in weights for first in firsts]
    if any(width % head_width for width, each in zip(widths, attends, strict=True) if each):
        raise UserError(f"The checkpoint's attention does not divide into heads of {head_width}.")
    return UNet2DModel(
        sample_size=256,
        out_channels=len(weights["out.2.weight"]),
        block_out_channels=tuple(widths),
        layers_per_block=RESIDUAL_BLOCKS,
        down_block_types=tuple(
            "AttnDownBlock2D" if each else "ResnetDownsampleBlock2D" for each in attends
        ),
        up_block_types=tuple(
            "AttnUpBlock2D" if each else "ResnetUpsampleBlock2D" for each in reversed(attends)
        ),
        downsample_type="resnet",
        upsample_type="resnet",
        resnet_time_scale_shift="scale_shift",
        attention_head_dim=head_width,
        attn_norm_num_groups=32,
    )


def renamed(weights: Weights, head_width: int) -> Weights:
    ours: dict[str, Tensor] = {}
    for name, tensor in weights.items():
        layer, _, kind = name.rpartition(".")
        if layer in RENAMED:
            ours[f"{RENAMED[layer]}.{kind}"] = tensor
            continue
        block, inner = _block(layer)
        if tensor.ndim == 3:
            tensor = tensor[..., 0]  # 1-D convolutions become linear layers
        if inner == "qkv":
            # Rows run query, key, value within each head, not in thirds.
            by_head = tensor.unflatten(0, (-1, 3, head_width))
            for at, projection in enumerate(("to_q", "to_k", "to_v")):
                ours[f"{block}.{projection}.{kind}"] = by_head[:, at].flatten(0, 1)
        else:
            ours[f"{block}.{INSIDE_BLOCK.get(inner, inner)}.{kind}"] = tensor
    return ours


def _block(layer: str) -> tuple[str, str]:
    """Return diffusers' name for the block that holds a layer, and the layer's name within it."""
    if layer.startswith("middle_block."):
        _, part, inner = layer.split(".", 2)
        return f"mid_block.{('resnets.0', 'attentions.0', 'resnets.1')[int(part)]}", inner
    side, number, part, inner = layer.split(".", 3)
    down = side == "input_blocks"
    level, position = divmod(int(number) - down, PER_LEVEL)
    if inner in ("norm", "qkv", "proj_out"):
        place = f"attentions.{position}"
    elif down:
        place = "downsamplers.0" if position == RESIDUAL_BLOCKS else f"resnets.{position}"
    else:
        place = f"resnets.{position}" if part == "0" else "upsamplers.0"
    return f"{'down' if down else 'up'}_blocks.{level}.{place}", inner

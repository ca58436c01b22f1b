"""Builds the networks of the compact backbones, untrained."""

import math

from diffusers import AutoencoderKL, UNet2DConditionModel, UNet2DModel
from tokenizers.pre_tokenizers import ByteLevel
from transformers import (
    CLIPTextConfig,
    CLIPTextModelWithProjection,
    CLIPTokenizer,
    CLIPVisionConfig,
    CLIPVisionModelWithProjection,
)

EMBED_WIDTH = 32
TEXT_WIDTH = 32
MAX_LATENT_SIDE = 16


def tokenizer(prompts: list[str]) -> CLIPTokenizer:
    """Make a tokenizer with a token per byte, which needs no vocabulary to encode any name."""
    alphabet = sorted(ByteLevel.alphabet())
    tokens = [*alphabet, *(f"{byte}</w>" for byte in alphabet), "<|startoftext|>", "<|endoftext|>"]
    length = max(len(prompt.encode()) for prompt in prompts) + 2
    vocab = {token: number for number, token in enumerate(tokens)}
    return CLIPTokenizer(vocab=vocab, merges=[], model_max_length=max(16, length))


def text_tower(words: CLIPTokenizer) -> CLIPTextModelWithProjection:
    config = CLIPTextConfig(
        vocab_size=len(words),
        hidden_size=TEXT_WIDTH,
        intermediate_size=2 * TEXT_WIDTH,
        projection_dim=EMBED_WIDTH,
        num_hidden_layers=1,
        num_attention_heads=2,
        max_position_embeddings=words.model_max_length,
        hidden_act="gelu",
        bos_token_id=words.bos_token_id,
        eos_token_id=words.eos_token_id,
        pad_token_id=words.pad_token_id,
    )
    return CLIPTextModelWithProjection(config)


def image_encoder(size: int, width: int) -> CLIPVisionModelWithProjection:
    config = CLIPVisionConfig(
        hidden_size=2 * width,
        intermediate_size=4 * width,
        projection_dim=EMBED_WIDTH,
        num_hidden_layers=3,
        num_attention_heads=4,
        image_size=size,
        patch_size=size // 4,
        hidden_act="gelu",
    )
    return CLIPVisionModelWithProjection(config)


def autoencoder(size: int, width: int) -> AutoencoderKL:
    halvings = max(1, math.ceil(math.log2(size / MAX_LATENT_SIDE)))
    return AutoencoderKL(
        down_block_types=("DownEncoderBlock2D",) * (halvings + 1),
        up_block_types=("UpDecoderBlock2D",) * (halvings + 1),
        block_out_channels=(width // 2,) * (halvings + 1),
        norm_num_groups=4,
        sample_size=size,
        mid_block_add_attention=False,
    )


def latent_unet(latent_side: int, width: int) -> UNet2DConditionModel:
    return UNet2DConditionModel(
        sample_size=latent_side,
        down_block_types=("DownBlock2D", "DownBlock2D"),
        up_block_types=("UpBlock2D", "UpBlock2D"),
        block_out_channels=(width, 2 * width),
        layers_per_block=1,
        norm_num_groups=8,
        cross_attention_dim=TEXT_WIDTH,
        attention_head_dim=2,
        use_linear_projection=True,
        resnet_time_scale_shift="scale_shift",
        class_embed_type="projection",
        projection_class_embeddings_input_dim=2 * EMBED_WIDTH,
    )


def pixel_unet(size: int, width: int) -> UNet2DModel:
    return UNet2DModel(
        sample_size=size,
        down_block_types=("DownBlock2D",) * 3,
        up_block_types=("UpBlock2D",) * 3,
        block_out_channels=(width, 2 * width, 3 * width),
        layers_per_block=1,
        norm_num_groups=4,
        attention_head_dim=None,
    )

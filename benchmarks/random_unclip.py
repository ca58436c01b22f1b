"""Stable unCLIP H at full size with random weights, for timing without a download."""

import sys
from pathlib import Path

import torch
from diffusers import (
    AutoencoderKL,
    DDIMScheduler,
    DDPMScheduler,
    StableUnCLIPImageNormalizer,
    StableUnCLIPImg2ImgPipeline,
    UNet2DConditionModel,
)
from torchvision.models import resnet50
from transformers import (
    CLIPImageProcessor,
    CLIPTextConfig,
    CLIPTextModel,
    CLIPTextModelWithProjection,
    CLIPVisionConfig,
    CLIPVisionModelWithProjection,
    Dinov2Config,
    Dinov2Model,
)

from riskgen.data.images import View
from riskgen.methods.interface import Batch, Models
from riskgen.models import compact
from riskgen.models.cards import Conventions
from riskgen.models.classifier import Classifier
from riskgen.models.networks import Probe
from riskgen.models.unclip import Unclip
from riskgen.runtime.devices import Hardware
from riskgen.runtime.noise import Noise
from riskgen.training.backbones import LATENT_SCHEDULE

PUBLISHED_WEIGHTS = {
    "unet": 870_173_124,
    "vae": 83_653_863,
    "image_encoder": 632_076_800,
    "text_encoder": 340_387_840,
}


def save_random_unclip(folder: Path) -> None:
    torch.manual_seed(0)
    tokenizer = compact.tokenizer(["x" * 75])
    tokens = {"bos_token_id": tokenizer.bos_token_id, "eos_token_id": tokenizer.eos_token_id}
    text = {
        "hidden_size": 1024,
        "intermediate_size": 4096,
        "num_attention_heads": 16,
        "hidden_act": "gelu",
        **tokens,
    }
    vision = CLIPVisionConfig(
        hidden_size=1280,
        intermediate_size=5120,
        num_hidden_layers=32,
        num_attention_heads=16,
        patch_size=14,
        projection_dim=1024,
        hidden_act="gelu",
    )
    networks = {
        "unet": UNet2DConditionModel(
            sample_size=96,
            attention_head_dim=(5, 10, 20, 20),
            cross_attention_dim=1024,
            use_linear_projection=True,
            class_embed_type="projection",
            projection_class_embeddings_input_dim=2048,
        ).half(),
        "vae": AutoencoderKL(
            down_block_types=("DownEncoderBlock2D",) * 4,
            up_block_types=("UpDecoderBlock2D",) * 4,
            block_out_channels=(128, 256, 512, 512),
            layers_per_block=2,
        ).half(),
        "image_encoder": CLIPVisionModelWithProjection(vision).half(),
        "text_encoder": CLIPTextModel(CLIPTextConfig(num_hidden_layers=23, **text)).half(),
    }
    counted = {
        name: sum(each.numel() for each in net.parameters()) for name, net in networks.items()
    }
    assert counted == PUBLISHED_WEIGHTS, counted
    StableUnCLIPImg2ImgPipeline(
        **networks,
        feature_extractor=CLIPImageProcessor(),
        image_normalizer=StableUnCLIPImageNormalizer(1024),
        image_noising_scheduler=DDPMScheduler(beta_schedule="squaredcos_cap_v2"),
        tokenizer=tokenizer,
        scheduler=DDIMScheduler(**LATENT_SCHEDULE, set_alpha_to_one=False),
    ).save_pretrained(folder)
    tower = CLIPTextConfig(num_hidden_layers=1, projection_dim=1024, **text)
    CLIPTextModelWithProjection(tower).save_pretrained(folder / "text_tower")


def load(folder: Path, hardware: Hardware) -> Models:
    """The backbone, with an untrained ResNet-50 as the target and DINOv2-small as the holder."""
    unclip = Unclip(folder, hardware)
    small = Dinov2Config(hidden_size=384, num_attention_heads=6, patch_size=14)
    holder = Probe(Dinov2Model(small), small.hidden_size)
    conventions = Conventions(view=View(size=(224, 224), short_side=256), channels_last=True)
    return Models(
        backbone=unclip,
        holder=Classifier(holder, Conventions(view=View(size=(224, 224))))
        .on(hardware)
        .requires_grad_(False),
        classifier=Classifier(resnet50(), conventions).on(hardware).requires_grad_(False),
        text_embeds=torch.randn(1, unclip.image_encoder.width, device=hardware.device),
    )


def batch(models: Models, size: int) -> Batch:
    device = models.text_embeds.device
    embeds, labels = (
        models.text_embeds.repeat(size, 1),
        torch.zeros(size, dtype=torch.long, device=device),
    )
    return Batch.of(embeds, labels, ["cat"] * size, Noise.of(0, range(size), device))


if __name__ == "__main__":
    save_random_unclip(Path(sys.argv[1]))

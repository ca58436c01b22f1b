"""Each backbone family against diffusers' own pipeline, on tiny random weights."""

import diffusers
import pytest
import torch
from diffusers import AutoencoderKL, AutoencoderTiny, UNet2DConditionModel
from helpers import CPU, FASHION, run_study, samples
from safetensors.torch import save_file
from transformers import CLIPTextModel

from riskgen.errors import UserError
from riskgen.methods.interface import Batch, Models
from riskgen.methods.riskydiff import unguided
from riskgen.models import compact
from riskgen.models.ddpm import Ddpm
from riskgen.models.stable_diffusion import StableDiffusion
from riskgen.steps.origins import BUILTIN
from riskgen.study.generators import Unguided

SCHEDULE = {"beta_start": 0.00085, "beta_end": 0.012, "beta_schedule": "scaled_linear"}
DDIM = SCHEDULE | {"clip_sample": False, "set_alpha_to_one": False, "steps_offset": 1}
TRAILING = SCHEDULE | {"timestep_spacing": "trailing"}
# Whether it is XL, its scheduler, the U-Net's options, and the guidance that it is meant for.
FAMILIES = {
    "1.x": (False, diffusers.DDIMScheduler(**DDIM), {}, 7.5),
    "2.x": (
        False,
        diffusers.DDIMScheduler(**DDIM, prediction_type="v_prediction"),
        {"use_linear_projection": True},
        7.5,
    ),
    "xl": (True, diffusers.DDIMScheduler(**DDIM), {}, 5.0),
    "turbo": (False, diffusers.EulerDiscreteScheduler(**TRAILING), {}, 0.0),
    "xl-turbo": (True, diffusers.EulerAncestralDiscreteScheduler(**TRAILING), {}, 0.0),
    "lcm": (False, diffusers.LCMScheduler(), {"time_cond_proj_dim": 8}, 8.5),
    "xl-lcm": (True, diffusers.LCMScheduler(), {"time_cond_proj_dim": 8}, 8.5),
}
PROMPTS = ["bag", "ankle boot"]


def tiny_pipeline(family):
    is_xl, scheduler, options, _ = FAMILIES[family]
    torch.manual_seed(0)
    tokenizer = compact.tokenizer(PROMPTS)
    tower = compact.text_tower(tokenizer)
    parts = {"tokenizer": tokenizer, "text_encoder": CLIPTextModel(tower.config).eval()}
    if is_xl:
        parts |= {"tokenizer_2": tokenizer, "text_encoder_2": tower.eval()}
        options = options | {
            "addition_embed_type": "text_time",
            "addition_time_embed_dim": 4,
            "projection_class_embeddings_input_dim": 6 * 4 + compact.EMBED_WIDTH,
        }
    else:
        parts |= {
            "safety_checker": None,
            "feature_extractor": None,
            "requires_safety_checker": False,
        }
    unet = UNet2DConditionModel(
        sample_size=8,
        block_out_channels=(8, 16),
        down_block_types=("DownBlock2D", "CrossAttnDownBlock2D"),
        up_block_types=("CrossAttnUpBlock2D", "UpBlock2D"),
        layers_per_block=1,
        norm_num_groups=4,
        attention_head_dim=2,
        cross_attention_dim=compact.TEXT_WIDTH * (1 + is_xl),
        **options,
    )
    kind = diffusers.StableDiffusionXLPipeline if is_xl else diffusers.StableDiffusionPipeline
    pipeline = kind(unet=unet, vae=compact.autoencoder(16, 16), scheduler=scheduler, **parts)
    pipeline.save_pretrained("sd")
    return pipeline


def save_adapter(unet, width=compact.EMBED_WIDTH):
    """In the layout of h94/IP-Adapter."""
    compact.image_encoder(16, 8).save_pretrained("ip/models/image_encoder")
    text = unet.config.cross_attention_dim
    weights = {
        "image_proj.proj.weight": torch.randn(4 * text, width),
        "image_proj.proj.bias": torch.randn(4 * text),
        "image_proj.norm.weight": torch.ones(text),
        "image_proj.norm.bias": torch.zeros(text),
    }
    crossing = [name for name in unet.attn_processors if name.endswith("attn2.processor")]
    for number, name in enumerate(crossing):
        shape = unet.get_submodule(name.removesuffix(".processor")).to_k.weight.shape
        weights |= {
            f"ip_adapter.{2 * number + 1}.to_{k}_ip.weight": torch.randn(shape) for k in "kv"
        }
    save_file(weights, "ip/models/ip-adapter_sd15.safetensors")


class TorchNoise:
    """Stands in for a batch's noise, and draws what a pipeline with the same generator does."""

    def __init__(self):
        self.generator = torch.Generator().manual_seed(1)

    def stream(self, name):
        return TorchNoise() if name == "embedding noise" else self

    def normal(self, *shape):
        return torch.randn(len(PROMPTS), *shape, generator=self.generator)

    def like(self, batch):
        return self.normal(*batch.shape[1:])


@torch.no_grad()
def ours(backbone, inputs, **settings):
    batch = Batch.of(inputs, torch.zeros(2).long(), PROMPTS, TorchNoise())
    return unguided(batch, Models(backbone=backbone), Unguided(recipe="paper", **settings)).clamp(
        0, 1
    )


def theirs(pipeline, family, **options):
    guidance, generator = FAMILIES[family][3], TorchNoise().generator
    return pipeline(
        PROMPTS, guidance_scale=guidance, generator=generator, output_type="pt", **options
    ).images


def assert_same(first, second):
    assert (first - second).norm() / (second - second.mean()).norm() < 1e-3


@pytest.mark.parametrize("family", FAMILIES)
def test_sampling_from_a_prompt_is_diffusers_own(family, tmp_path):
    expected = theirs(tiny_pipeline(family), family, num_inference_steps=4)
    assert_same(ours(StableDiffusion(tmp_path / "sd", CPU), torch.zeros(2, 0), steps=4), expected)


@pytest.mark.parametrize("family", ["1.x", "turbo", "xl-turbo", "lcm"])
def test_sampling_from_an_image_is_diffusers_own(family, tmp_path):
    pipeline = diffusers.AutoPipelineForImage2Image.from_pipe(tiny_pipeline(family))
    backbone, images = StableDiffusion(tmp_path / "sd", CPU), torch.rand(2, 3, 16, 16)
    options = {"num_inference_steps": 4, "strength": 0.5}
    if family == "1.x":
        pipeline.scheduler = diffusers.DDIMScheduler(**DDIM, timestep_spacing="trailing")
    if family == "lcm":
        pipeline = diffusers.LatentConsistencyModelImg2ImgPipeline(**pipeline.components)
        options["num_inference_steps"] = 2
    with torch.no_grad():
        # As latents, since the pipeline would draw them from the autoencoder's posterior.
        latents = pipeline.vae.encode(2 * images - 1).latent_dist.mean
    expected = theirs(
        pipeline, family, image=latents * pipeline.vae.config.scaling_factor, **options
    )
    assert_same(ours(backbone, images, steps=2, strength=0.5), expected)


@pytest.mark.parametrize("family", ["1.x", "xl", "turbo"])
def test_an_image_embedding_conditions_as_in_diffusers(family, tmp_path):
    save_adapter((pipeline := tiny_pipeline(family)).unet)
    pipeline.load_ip_adapter("ip", "models", "ip-adapter_sd15.safetensors", None)
    embeds, folder = torch.randn(2, compact.EMBED_WIDTH), tmp_path / "ip/models"
    adapter = {
        "adapter": folder / "ip-adapter_sd15.safetensors",
        "adapter_encoder": folder / "image_encoder",
    }
    backbone = StableDiffusion(tmp_path / "sd", CPU, **adapter)
    # The pipeline gives every image of a batch the same embedding.
    same = embeds[:1].repeat(2, 1)
    given = torch.stack([0 * embeds[:1], embeds[:1]]) if FAMILIES[family][3] else embeds[:1, None]
    expected = theirs(pipeline, family, num_inference_steps=4, ip_adapter_image_embeds=[given])
    assert_same(ours(backbone, same, steps=4), expected)
    assert (ours(backbone, embeds, steps=4) - expected)[1].abs().max() > 0.01


def test_a_pixel_ddpm_takes_diffusers_ddim_steps():
    ddpm, images = Ddpm(BUILTIN / "fashion-ddpm", CPU), torch.rand(2, 3, 28, 28)
    scheduler = diffusers.DDIMScheduler(clip_sample=False, timestep_spacing="trailing")
    scheduler.set_timesteps(20)
    timesteps = scheduler.timesteps[-4:]
    latents = scheduler.add_noise(2 * images - 1, TorchNoise().like(images), timesteps[0])
    for t in timesteps:
        latents = scheduler.step(ddpm.unet(latents, t).sample, t, latents).prev_sample
    assert_same(ours(ddpm, images, steps=4, strength=0.2), ((latents + 1) / 2).clamp(0, 1))


def study(fashion_run, backbone, methods):
    weights = str(fashion_run / "classifiers/cnn/model.safetensors")
    limit = {"train": 40, "val": 60, "test": 20}
    return {
        "study": "s",
        "datasets": {"d": FASHION | {"categories": ["shirt", "coat"], "limit": limit}},
        "classifiers": {"c": {"model": "builtin:small-cnn", "weights": weights, "min_accuracy": 0}},
        "diffusion": {"sd": backbone},
        "experiments": {"e": {"targets": "c", "per_category": 1, "methods": methods}},
    }


def test_a_study_starts_from_each_source_and_guides_through_a_tiny_autoencoder(
    fashion_run, monkeypatch
):
    save_adapter(tiny_pipeline("xl-turbo").unet)
    blocks = {"encoder_block_out_channels": (4, 4), "decoder_block_out_channels": (4, 4)}
    AutoencoderTiny(**blocks, num_encoder_blocks=(1, 1), num_decoder_blocks=(1, 1)).save_pretrained(
        "tiny"
    )
    # With random weights, neither decoder imitates the other.
    monkeypatch.setattr(StableDiffusion, "check_tiny_decoder", lambda *_: None)
    calls = {AutoencoderTiny: [], AutoencoderKL: []}
    for kind, made in calls.items():
        decode = kind.decode
        monkeypatch.setattr(
            kind, "decode", lambda *given, d=decode, m=made: m.append(1) or d(*given)
        )

    backbone = {"path": "sd", "ip_adapter": {"path": "ip"}, "tiny_autoencoder": "tiny"}
    methods = {"riskydiff": {"source": ["embedding", "prompt", "real"], "finishing_steps": 0}}
    rows = samples(run_study(study(fashion_run, backbone, methods))).set_index("method")
    assert rows["sha256"].nunique() == 6 and not rows["zero_gradients"].any()
    assert set(rows.index[rows["source_id"].notna()]) == {"riskydiff source=real"}
    assert set(rows.index[rows["screening"] == "off"]) == {"riskydiff source=prompt"}
    assert [len(made) for made in calls.values()] == [3 * 2, 3]


def test_a_missing_or_mismatched_adapter_is_named(fashion_run):
    save_adapter(tiny_pipeline("1.x").unet, width=5)
    methods = {"unguided": {"source": "embedding"}}
    with pytest.raises(UserError, match="Stable Diffusion with an `ip_adapter`"):
        run_study(study(fashion_run, "sd", methods))
    with pytest.raises(UserError, match="takes embeddings 5 wide"):
        run_study(study(fashion_run, {"path": "sd", "ip_adapter": {"path": "ip"}}, methods))

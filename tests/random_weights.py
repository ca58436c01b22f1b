"""The papers' downloads at full size, in their published names and layouts, with random weights."""

import re
from collections import OrderedDict
from pathlib import Path

import torch
import transformers
from safetensors.torch import load_file, save_file

# Widths, the level with attention, and the published number of weights.
DDPMS = {
    "google/ddpm-cifar10-32": (32, (128, 256, 256, 256), 1, 35_746_307),
    "google/ddpm-ema-celebahq-256": (256, (128, 128, 256, 256, 512, 512), 4, 113_673_219),
}


def as_published(state):
    """torchvision's files are older than its code."""

    def old(name):
        name = re.sub(r"mlp\.([03])\.", lambda at: f"mlp.linear_{int(at[1]) // 3 + 1}.", name)
        return re.sub(r"(denselayer\d+\.(?:norm|conv))([12])", r"\1.\2", name)

    published = OrderedDict((old(k), v) for k, v in state.items() if not k.endswith("_tracked"))
    published._metadata = {
        name: {"version": 1} if name.endswith(".mlp") else facts
        for name, facts in state._metadata.items()
    }
    return published


@torch.no_grad()
def save_classifier(model, file):
    """It always answers class 0, by a moderate margin: some attacks skip an image that is wrong."""
    import timm
    import torchvision

    form, _, name = model.partition(":")
    options = {"init_weights": False} if name == "googlenet" else {}
    network = (timm.create_model if form == "timm" else torchvision.models.get_model)(
        name, **options
    )
    head = [each for each in network.modules() if hasattr(each, "weight")][-1]
    head.weight.normal_(), head.bias.zero_()
    # Batch norm must see some images, or the outputs vanish or explode.
    for layer in network.eval().modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.train().momentum = 1.0
    images = torch.nn.functional.interpolate(torch.randn(2, 3, 8, 8), 224, mode="bicubic")
    head.weight.mul_(0.1 / network(images).std())
    head.bias[0] = 8
    state = network.state_dict()
    file.parent.mkdir(parents=True, exist_ok=True)
    if "robustbench" in file.parts:
        torch.save(
            {f"model.{k}": v for k, v in state.items()} | {"normalize.mean": images[0]}, file
        )
    else:
        torch.save(as_published(state), file)


def save_ddpm(name, folder):
    from diffusers import DDPMScheduler, UNet2DModel

    side, widths, attending, published = DDPMS[name]
    attends = ["Attn" * (level == attending) for level in range(len(widths))]
    unet = UNet2DModel(
        sample_size=side,
        block_out_channels=widths,
        down_block_types=[f"{each}DownBlock2D" for each in attends],
        up_block_types=[f"{each}UpBlock2D" for each in reversed(attends)],
        attention_head_dim=None,
    )
    assert unet.num_parameters() == published
    unet.save_pretrained(folder), DDPMScheduler().save_pretrained(folder)
    (folder / "model_index.json").write_text('{"_class_name": "DDPMPipeline"}')


def _filled(shapes):
    """Weights that keep the signal's size, scales of one and biases of zero."""

    def tensor(name, shape):
        if len(shape) > 1:
            bound = torch.Size(shape[1:]).numel() ** -0.5
            return torch.empty(shape, dtype=torch.float16).uniform_(-bound, bound)
        return torch.full(shape, name.endswith("weight"), dtype=torch.float16)

    return {name: tensor(name, shape) for name, shape in shapes.items()}


def save_adm(file):
    """OpenAI's 256 px U-Net: six levels of two blocks, with attention on the last three."""
    layers = {"time_embed.0": (1024, 256), "time_embed.2": (1024, 1024)}
    layers |= {"input_blocks.0.0": (256, 3, 3, 3), "out.0": (256,), "out.2": (6, 256, 3, 3)}

    def residual(name, inputs, width):
        parts = {
            "in_layers.0": (inputs,),
            "in_layers.2": (width, inputs, 3, 3),
            "emb_layers.1": (2 * width, 1024),
            "out_layers.0": (width,),
            "out_layers.3": (width, width, 3, 3),
        } | ({"skip_connection": (width, inputs, 1, 1)} if inputs != width else {})
        layers.update({f"{name}.{part}": shape for part, shape in parts.items()})

    def attention(name, width):
        parts = {"norm": (width,), "qkv": (3 * width, width, 1), "proj_out": (width, width, 1)}
        layers.update({f"{name}.{part}": shape for part, shape in parts.items()})

    widths = [256, 256, 512, 512, 1024, 1024]
    skips = [256, *(width for width in widths for _ in range(3))][:-1]
    for block in range(1, 18):
        residual(f"input_blocks.{block}.0", skips[block - 1], skips[block])
        if block > 9 and block % 3:
            attention(f"input_blocks.{block}.1", skips[block])
    residual("middle_block.0", 1024, 1024), residual("middle_block.2", 1024, 1024)
    attention("middle_block.1", inputs := 1024)
    for block in range(18):
        width, attends = widths[5 - block // 3], block < 9
        residual(f"output_blocks.{block}.0", inputs + skips.pop(), inputs := width)
        if attends:
            attention(f"output_blocks.{block}.1", width)
        if block % 3 == 2 and block < 17:
            residual(f"output_blocks.{block}.{1 + attends}", width, width)
    shapes = {f"{name}.weight": shape for name, shape in layers.items()}
    state = _filled(shapes | {f"{name}.bias": shape[:1] for name, shape in layers.items()})
    assert (len(state), sum(each.numel() for each in state.values())) == (566, 552_814_086)
    torch.save(state, file)


def save_encoder(folder="encoder"):
    """A DINOv2 of one narrow layer."""
    torch.manual_seed(0)
    config = transformers.Dinov2Config(hidden_size=16, num_hidden_layers=1, num_attention_heads=1)
    transformers.Dinov2Model(config).save_pretrained(folder)
    return folder


def save_open_clip(image_encoder: Path, file):
    """ViT-H-14, whose visual tower is that image encoder, as it is in the published pair."""
    import open_clip

    with torch.device("meta"):
        own = open_clip.CLIP(**open_clip.get_model_config("ViT-H-14")).state_dict()
    state = _filled({k: v.shape for k, v in own.items() if not k.startswith("visual.")})
    theirs = load_file(image_encoder / "model.safetensors")
    names = {
        "vision_model.": "",
        "embeddings.class_embedding": "class_embedding",
        "embeddings.patch_embedding": "conv1",
        "embeddings.position_embedding.weight": "positional_embedding",
        "pre_layrnorm": "ln_pre",
        "post_layernorm": "ln_post",
        "encoder.layers": "transformer.resblocks",
        "layer_norm": "ln_",
        "self_attn.q_proj.": "attn.in_proj_",
        "self_attn": "attn",
        "fc1": "c_fc",
        "fc2": "c_proj",
        "visual_projection.weight": "proj",
    }
    for name, tensor in theirs.items():
        if ".q_proj." in name:
            tensor = torch.cat([theirs[name.replace(".q_", f".{each}_")] for each in "qkv"])
        for old, new in names.items():
            name = name.replace(old, new)
        if f"visual.{name}" in own:
            state[f"visual.{name}"] = tensor.T.contiguous() if name == "proj" else tensor
    assert state.keys() == own.keys()
    save_file(state, file)

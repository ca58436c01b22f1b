"""Which tiny autoencoder imitates a backbone's own. It must be known before any download."""

import re

from riskgen.study.backbones import part_config
from riskgen.study.schema import local

TAESD, TAESD_XL = "madebyollin/taesd", "madebyollin/taesdxl"
BY_NAME = {
    "builtin:fashion-unclip": "builtin:fashion-tiny",
    r"[\w.-]+/(stable-diffusion-(v1|2)(-[\w.-]+)?|sd-turbo|LCM_Dreamshaper_v7)": TAESD,
    r"[\w.-]+/(stable-diffusion-xl-[\w.-]+|sdxl-turbo)": TAESD_XL,
}
# The two autoencoders have one shape, and differ in the factor that gives their latents unit size.
WIDTHS, USUAL_SCALING = [128, 256, 512, 512], 0.18215
BY_SCALING = {USUAL_SCALING: TAESD, 0.13025: TAESD_XL}
WITHOUT_ONE = (
    "RiskyDiff's `fast` recipe guides through this small decoder. Give a copy as the backbone's "
    "`tiny_autoencoder`, or set that to `none`, which takes up to three times the arithmetic."
)


def usual_tiny_autoencoder(path: str) -> str | None:
    """Name a backbone's tiny autoencoder: a folder's by its autoencoder, a hub id's by its name."""
    if not local(path).exists():
        return next((tiny for name, tiny in BY_NAME.items() if re.fullmatch(name, path)), None)
    vae = part_config(local(path) / "vae")
    if vae.get("block_out_channels") != WIDTHS or vae.get("latent_channels", 4) != 4:
        return None
    return BY_SCALING.get(vae.get("scaling_factor", USUAL_SCALING))

"""Distils the demo backbone's decoder into a tiny one, which guidance decodes with.

Run it after train_fashion_models.py. It takes under a minute on one core.
"""

import json

import numpy as np
import torch
import torch.nn.functional as F
from diffusers import AutoencoderTiny

from riskgen.models.latent import decoded_by
from riskgen.models.unclip import Unclip
from riskgen.runtime.devices import Hardware
from riskgen.steps.origins import BUILTIN
from riskgen.study.config import Compute

IMAGES, BATCH, STEPS = 6000, 16, 6000
# Guidance pushes latents away from those of real images, so the decoder must agree there too.
MOST_JITTER = 0.4


@torch.no_grad()
def examples() -> tuple[torch.Tensor, torch.Tensor]:
    """Latents near those of training images, and the full decoder's pictures of them."""
    unclip = Unclip(BUILTIN / "fashion-unclip", Hardware.of(Compute(device="cpu")))
    with np.load(BUILTIN / "fashion/images.npz") as arrays:
        images = torch.tensor(arrays["train_images"][:IMAGES, None]).expand(-1, 3, -1, -1) / 255
    latents = torch.cat([unclip.encode(each) for each in images.split(100)])
    latents += MOST_JITTER * torch.rand(IMAGES, 1, 1, 1) * torch.randn_like(latents)
    return latents, torch.cat([unclip.decode(each) for each in latents.split(100)])


if __name__ == "__main__":
    torch.manual_seed(0)
    latents, pictures = examples()
    # The class needs an encoder, which riskgen never calls. It is left minimal and untrained.
    tiny = AutoencoderTiny(
        encoder_block_out_channels=(1, 1),
        num_encoder_blocks=(0, 0),
        decoder_block_out_channels=(16, 16),
        num_decoder_blocks=(2, 0),
    )
    optimizer = torch.optim.Adam(tiny.decoder.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 5e-3, total_steps=STEPS)
    for rows in torch.randint(IMAGES, (STEPS, BATCH)):
        optimizer.zero_grad()
        F.mse_loss(decoded_by(tiny, latents[rows]), pictures[rows]).backward()
        optimizer.step()
        schedule.step()
    error = F.mse_loss(decoded_by(tiny, latents[:500]), pictures[:500])
    print(f"{-10 * error.log10():.1f} dB from the full decoder's pictures")
    tiny.save_pretrained(folder := BUILTIN / "fashion-tiny")
    # diffusers saves this key, and then warns of it at every load.
    config = json.loads((folder / "config.json").read_bytes())
    del config["block_out_channels"]
    (folder / "config.json").write_text(json.dumps(config, indent=2) + "\n")

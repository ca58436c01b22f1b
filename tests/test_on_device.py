"""What a GPU needs of the sampler, tried without one: no waits for the device, and compiling."""

import logging
from functools import partial

import pytest
import torch
from helpers import CPU, make_batch
from test_stable_diffusion import tiny_pipeline
from torch._dynamo.testing import CompileCounterWithBackend
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves
from transformers import Dinov2Config, Dinov2Model

from riskgen.data.view import View
from riskgen.errors import UserError
from riskgen.methods import compiling
from riskgen.methods.interface import Batch, Models
from riskgen.methods.riskydiff import riskydiff
from riskgen.methods.running import Samples, propose
from riskgen.models.cards import Conventions
from riskgen.models.classifier import Classifier
from riskgen.models.compact import EMBED_WIDTH
from riskgen.models.ddpm import Ddpm
from riskgen.models.latent import Condition
from riskgen.models.probe import Probe
from riskgen.models.stable_diffusion import StableDiffusion
from riskgen.models.unclip import Unclip
from riskgen.runtime.devices import Hardware
from riskgen.runtime.noise import Noise
from riskgen.steps.origins import BUILTIN
from riskgen.study.config import Compute
from riskgen.study.experiments import MethodRow
from riskgen.study.generators import RiskyDiff

# Its tensors have no values, so whatever would read one back to the host raises.
META = Hardware(torch.device("meta"), Compute(precision="float32"))


class NoCopiesToTheDevice(TorchDispatchMode):
    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        result = operator(*args, **kwargs or {})
        tensors = [each for each in tree_leaves((args, result)) if torch.is_tensor(each)]
        # A single number is passed to a kernel as an argument.
        assert len({each.device for each in tensors if each.ndim}) <= 1, operator
        return result


class NoTensorsFromLists(TorchFunctionMode):
    def __torch_function__(self, function, types, args=(), kwargs=None):
        assert function not in (torch.tensor, torch.as_tensor, torch.Tensor.new_tensor)
        return function(*args, **kwargs or {})


def on_meta(family, folder):
    """A backbone as it is after a job's first batch, which encodes the prompts and keeps them."""
    if family == "ddpm":
        return Ddpm(BUILTIN / "fashion-ddpm", META)
    load = partial(Unclip, BUILTIN / "fashion-unclip", tiny_autoencoder=BUILTIN / "fashion-tiny")
    if family != "unclip":
        tiny_pipeline(family)
        load = partial(StableDiffusion, folder / "sd")
    backbone, told = load(META), load(CPU).text_condition(["bag"] * 2)
    condition = Condition(*(part.to("meta") for part in told if part is not None))
    backbone.text_condition = lambda _: condition
    if backbone.embeds_cfg:
        backbone._embedded_cfg(backbone.cfg)
    return backbone


@pytest.mark.parametrize(
    ("family", "recipe"),
    [("unclip", "paper"), ("unclip", "fast"), ("ddpm", "fast"), ("xl-lcm", "fast")],
)
def test_sampling_waits_for_the_device_only_to_drop_finished_images(
    family, recipe, fashion_run, tmp_path, monkeypatch
):
    backbone = on_meta(family, tmp_path)
    shape = (EMBED_WIDTH,) if family == "unclip" else (3, 16, 16)
    inputs = torch.zeros(2, *shape, device="meta")
    classifier = Classifier.load(fashion_run / "classifiers/cnn", META)
    trunk = Dinov2Model(Dinov2Config(hidden_size=8, num_hidden_layers=1, num_attention_heads=1))
    holder = Classifier(Probe(trunk, 8, tmp_path), Conventions(view=View(size=(28, 28))))
    models = Models(backbone=backbone, classifier=classifier, holder=holder.on(META))
    if family == "unclip":
        models.text_embeds = inputs
    labels = torch.zeros(2, dtype=torch.long, device="meta")
    batch = Batch.of(inputs, labels, ["bag"] * 2, Noise.of(0, "ab", META.device))

    # On a GPU, noise comes from pinned memory, for which the host does not wait.
    monkeypatch.setattr(Noise, "_send", lambda _, d: inputs.new_empty(len(d), *d[0].shape))
    asked = []
    monkeypatch.setattr(Batch, "select", lambda self, kept: asked.append(kept) or self)
    settings = RiskyDiff(recipe=recipe, steps=2, finishing_steps=1)
    with torch.no_grad(), NoTensorsFromLists(), NoCopiesToTheDevice():
        images = riskydiff(batch, models, settings)
    assert images.is_meta and images.shape[:2] == (2, 3) and len(asked) == 1


def proposed(models, clothes, **settings):
    """Nine images, in batches of two."""
    embeds, batch = models.unclip.image_encoder(clothes[0]), make_batch(*clothes)
    samples = Samples(
        "abcdefghi", batch.labels.tolist(), batch.prompts, lambda at: embeds[list(at)]
    )
    row = MethodRow(method="riskydiff", **{"recipe": "paper", "steps": 2} | settings)
    hardware = Hardware(CPU.device, Compute(batch_size=2))
    made = propose(row, models, samples, range(9), 0, hardware)
    return torch.cat([torch.tensor(each.pixels).int() for each in made])


def test_a_gradient_that_breaks_in_the_decoder_stops_the_job(models, clothes, monkeypatch):
    decode = models.unclip.decode
    # The same picture, with a slope of NaN.
    monkeypatch.setattr(models.unclip, "decode", lambda z: decode(z + (0 * z).sqrt()))
    with pytest.raises(UserError, match="A gradient is NaN or infinite"):
        proposed(models, clothes)


def test_a_long_job_is_compiled_for_its_middle_batches_and_a_short_one_never(
    models, clothes, monkeypatch
):
    asked = []
    monkeypatch.setattr(torch, "compile", lambda network: asked.append(network) or network)
    monkeypatch.setitem(compiling.WORTH_COMPILING, "cpu", 1e6)
    proposed(models, clothes, steps=1)
    assert not asked
    monkeypatch.setitem(compiling.WORTH_COMPILING, "cpu", 1e-9)
    proposed(models, clothes, steps=1)
    assert asked == [models.unclip.unet, models.unclip.vae.decoder] * 2


def test_a_job_whose_compiler_fails_makes_the_same_images(models, clothes, monkeypatch, caplog):
    def without_a_compiler(graph, inputs):
        raise OSError("no C compiler")

    expected, unet = proposed(models, clothes), models.unclip.unet
    monkeypatch.setitem(compiling.WORTH_COMPILING, "cpu", 1e-9)
    monkeypatch.setattr(torch, "compile", partial(torch.compile, backend=without_a_compiler))
    with caplog.at_level(logging.WARNING, compiling.log.name):
        assert proposed(models, clothes).equal(expected)
    assert caplog.text.count("without compiling") == 1 and models.unclip.unet is unet


@pytest.mark.slow
def test_each_network_compiles_whole_and_once_and_gives_the_same_images(
    models, clothes, monkeypatch, caplog
):
    expected, counter = proposed(models, clothes), CompileCounterWithBackend("aot_eager")
    monkeypatch.setitem(compiling.WORTH_COMPILING, "cpu", 1e-9)
    monkeypatch.setattr(torch, "compile", partial(torch.compile, backend=counter, fullgraph=True))
    assert (proposed(models, clothes) - expected).abs().max() <= 1
    # The U-Net, and the decoder with and without gradients.
    assert counter.frame_count == 3 and "without compiling" not in caplog.text

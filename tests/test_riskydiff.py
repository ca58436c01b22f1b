import json
import shutil

import pytest
import torch
from diffusers import DDIMScheduler, StableUnCLIPImg2ImgPipeline
from helpers import CPU, REFERENCE, apply, make_batch
from safetensors.torch import load_file
from torch import nn

from riskgen.data.images import View
from riskgen.methods.guidance import risky_direction
from riskgen.methods.interface import Batch, Models
from riskgen.methods.riskydiff import Course, denoise, riskydiff, usual_scale
from riskgen.models.cards import Conventions
from riskgen.models.classifier import Classifier
from riskgen.models.networks import IMAGENET_MEAN, IMAGENET_STD
from riskgen.models.unclip import Unclip
from riskgen.runtime.noise import Noise
from riskgen.sources.embeddings import draw_embeddings
from riskgen.sources.interface import risk_of
from riskgen.study.generators import RiskyDiff, Unguided
from riskgen.training.error_predictor import fit_error_predictor

BACKBONE = REFERENCE / "riskydiff/backbone"
TRACE = load_file(REFERENCE / "riskydiff/trace.safetensors")


class GivenNoise:
    """Stands in for a batch's noise, and hands out the trace's."""

    def stream(self, name):
        self.next = TRACE["z_T" if name == "latents" else "embed_noise"]
        return self

    def normal(self, *_):
        return self.next.clone()

    like = normal


@pytest.mark.parametrize(
    ("case", "scale", "conformity"),
    [("unguided", 0, 0), ("risk", 10, 0), ("risk_conformity", 10, 0.5)],
)
def test_every_step_matches_the_authors_sampler(case, scale, conformity, monkeypatch):
    network = nn.Sequential(nn.Conv2d(3, 8, 32, 32), nn.Tanh(), nn.Flatten(), nn.Linear(392, 5))
    network.load_state_dict({k[11:]: v for k, v in TRACE.items() if k.startswith("classifier.")})
    conventions = Conventions(view=View(size=(224, 224)), mean=IMAGENET_MEAN, std=IMAGENET_STD)
    unclip = Unclip(BACKBONE, CPU)
    models = Models(
        classifier=Classifier(network, conventions),
        backbone=unclip,
        text_embeds=TRACE["category_text_embed"].expand(5, -1),
    )
    seen, estimate, decode = [], unclip.estimate, unclip.decode
    monkeypatch.setattr(unclip, "estimate", lambda z, *rest: seen.append(z) or estimate(z, *rest))
    last = []
    monkeypatch.setattr(unclip, "decode", lambda z: last.append(z) or decode(z))
    batch = Batch.of(TRACE["image_embeds"], torch.tensor([3, 3]), ["cat"] * 2, GivenNoise())
    with torch.no_grad():
        riskydiff(
            batch, models, RiskyDiff(recipe="paper", steps=5, scale=scale, conformity=conformity)
        )
    for ours, theirs in zip([*seen[1:], last[-1]], TRACE[f"latents.{case}"], strict=True):
        assert (ours - theirs).norm() / theirs.norm() < 1e-3


@pytest.mark.parametrize("prediction", ["v_prediction", "epsilon"])
def test_unguided_sampling_is_diffusers_own(prediction, tmp_path):
    folder = shutil.copytree(BACKBONE, tmp_path / "backbone")
    config = folder / "scheduler/scheduler_config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | {"prediction_type": prediction}))
    pipeline = StableUnCLIPImg2ImgPipeline.from_pretrained(folder)
    pipeline.scheduler = DDIMScheduler.from_config(pipeline.scheduler.config, clip_sample=False)
    embeds = TRACE["image_embeds"]
    theirs = pipeline(
        prompt=["cat"] * 2,
        image_embeds=embeds,
        latents=TRACE["z_T"],
        num_inference_steps=4,
        generator=torch.Generator().manual_seed(1),
        output_type="latent",
    ).images
    noise = torch.randn(embeds.shape, generator=torch.Generator().manual_seed(1))
    unclip = Unclip(folder, CPU)
    condition = unclip.condition(["cat"] * 2, embeds, noise)
    ours = denoise(
        unclip, TRACE["z_T"], Course(condition, unclip.steps(4)), Unguided(recipe="paper", steps=4)
    )
    assert (ours - theirs).norm() / theirs.norm() < 1e-4


@pytest.mark.parametrize("recipe", ["paper", "fast"])
def test_an_image_depends_on_its_id_and_not_on_its_batch(models, clothes, recipe):
    embeds, labels = models.unclip.image_encoder(clothes[0][:4]), clothes[1][:4]
    settings = {"recipe": recipe, "steps": 4, "scale": 1}
    together = apply("riskydiff", models, embeds, labels, "abcd", **settings)
    alone = apply("riskydiff", models, embeds[2:3], labels[2:3], "c", **settings)
    renamed = apply("riskydiff", models, embeds[2:3], labels[2:3], "x", **settings)
    assert (together[2] - alone[0]).abs().max() < 1 / 255
    assert (renamed - alone).abs().max() > 0.1


def test_scale_zero_is_the_control(models, clothes):
    embeds, labels = models.unclip.image_encoder(clothes[0][:2]), clothes[1][:2]
    assert apply("riskydiff", models, embeds, labels, scale=0).equal(
        apply("unguided", models, embeds, labels)
    )


def test_scale_follows_the_latents_size():
    paper = RiskyDiff(recipe="paper")
    assert usual_scale(4 * 64 * 64, None, paper) == 10
    assert usual_scale(784, None, paper) == pytest.approx(2.2, abs=0.02)


def test_a_certain_classifier_still_guides_and_a_flat_one_is_counted(models, clothes):
    images, labels = clothes[0][:2], models.classifier(clothes[0][:2]).argmax(1)
    latents, settings = models.unclip.encode(images), RiskyDiff(recipe="paper", conformity=0)
    for factor, length, zeros in [(1e4, 1.0, 0), (0.0, 0.0, 1)]:
        scaled = Models(
            backbone=models.unclip, classifier=lambda x, k=factor: k * models.classifier(x)
        )
        batch = make_batch(images, labels)
        direction, _ = risky_direction(latents, batch, scaled, settings)
        assert direction.flatten(1).norm(dim=1).tolist() == pytest.approx([length] * 2, abs=1e-4)
        assert batch.zero_gradients.tolist() == [zeros] * 2


def test_screening_accepts_risky_draws_and_ends_when_there_are_none():
    torch.manual_seed(0)
    examples = 2 * torch.randn(500, 4) + 1

    def draw(risk, ids=range(200)):
        return draw_embeddings(examples, Noise.of(0, ids, CPU.device), risk, max_draws=300)

    plain, risky, hopeless = (
        draw(None),
        draw(lambda e: e[..., 0] - 3),
        draw(lambda e: e[..., 0] - 99),
    )
    assert plain.embeds.mean().item() == pytest.approx(1, abs=0.2)
    assert plain.embeds.std().item() == pytest.approx(2, abs=0.2)
    assert risky.accepted.all() and (risky.embeds[:, 0] > 3).all()
    assert not hopeless.accepted.any() and hopeless.embeds[:, 0].min() > 4
    assert draw(lambda e: e[..., 0] - 3, [7]).embeds[0].equal(risky.embeds[7])


def test_error_predictor_finds_rare_errors_and_is_skipped_without_any():
    torch.manual_seed(0)
    embeds = 3 * torch.randn(2000, 16)
    wrong = embeds[:, 0] > 5
    flagged = risk_of(fit_error_predictor(embeds, wrong, "mlp", 0))(embeds) > 0
    assert flagged[wrong].float().mean() > 0.9 > 0.2 > flagged[~wrong].float().mean()
    assert fit_error_predictor(embeds, torch.zeros_like(wrong), "mlp", 0) is None

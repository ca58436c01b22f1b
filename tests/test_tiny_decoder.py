"""The tiny autoencoder that `fast` guides through: which one is taken, and what it may change."""

import json
from pathlib import Path

import pytest
import torch
from diffusers import AutoencoderTiny
from helpers import CPU, FASHION, apply, error_rate, image_times, run_study, samples

from riskgen.errors import UserError
from riskgen.methods.interface import Models
from riskgen.models.unclip import Unclip
from riskgen.planning.plan import make_plan
from riskgen.steps.origins import BUILTIN
from riskgen.study.load import load_study

UNCLIP, TAESD = BUILTIN / "fashion-unclip", "madebyollin/taesd"


def study(backbone, **methods):
    return {
        "study": "s",
        "diagnose": False,
        "datasets": {
            "d": FASHION | {"holder": "none", "limit": {"train": 60, "val": 60, "test": 9}}
        },
        "classifiers": {
            "c": {"model": "builtin:small-cnn", "train": {"steps": 2}, "min_accuracy": 0}
        },
        "diffusion": {"b": backbone},
        "experiments": {"e": {"targets": "c", "per_category": 1, "methods": methods}},
    }


def tiny_downloads(backbone, **methods):
    downloads = make_plan(load_study(study(backbone, **methods))).graph.of_rule("download")
    return [each.job.name for each in downloads.values() if "taesd" in each.job.name]


@pytest.mark.parametrize(
    ("backbone", "expected"),
    [
        ("sd2-community/stable-diffusion-2-1-unclip", [TAESD]),
        ("stable-diffusion-v1-5/stable-diffusion-v1-5", [TAESD]),
        ("stabilityai/sd-turbo", [TAESD]),
        ("stabilityai/sdxl-turbo", [f"{TAESD}xl"]),
        ("lab/unknown", []),
        ({"path": "lab/unknown", "tiny_autoencoder": TAESD}, [TAESD]),
        ({"path": "stabilityai/sd-turbo", "tiny_autoencoder": "none"}, []),
    ],
)
def test_a_published_backbone_gets_its_tiny_autoencoder(backbone, expected):
    assert tiny_downloads(backbone, riskydiff={}) == expected


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({}, [TAESD]),
        ({"scaling_factor": 0.13025}, [f"{TAESD}xl"]),
        ({"scaling_factor": 0.5}, []),
        ({"latent_channels": 16}, []),
    ],
)
def test_a_folder_is_known_by_its_autoencoder(changes, expected):
    (folder := Path("mine/vae")).mkdir(parents=True)
    config = {"block_out_channels": [128, 256, 512, 512]} | changes
    (folder / "config.json").write_text(json.dumps(config))
    assert tiny_downloads("mine", riskydiff={}) == expected


def test_a_row_that_does_not_run_fetches_none():
    config = study("stabilityai/sd-turbo", riskydiff={}, unguided={})
    config["experiments"]["plain"] = study("", unguided={})["experiments"]["e"]
    for choice in ({"skip": ["riskydiff"]}, {"only": ["plain"]}):
        downloads = make_plan(load_study(config | choice)).graph.of_rule("download")
        assert [each.job.name for each in downloads.values()] == ["stabilityai/sd-turbo"]


def test_it_is_fetched_only_for_a_row_that_uses_it_and_remakes_only_that_rows_images():
    paper = {"method": "riskydiff", "recipe": "paper", "steps": 2, "conformity": 0}
    assert not tiny_downloads("stabilityai/sd-turbo", paper=paper, unguided={})

    backbone = {"path": "builtin:fashion-unclip", "tiny_autoencoder": "none"}
    before = samples(root := run_study(study(backbone, paper=paper, riskydiff={})))
    times = image_times(root)
    after = samples(run_study(study("builtin:fashion-unclip", paper=paper, riskydiff={})))
    assert (before["file"] == after["file"]).equals(after["method"] == "paper")
    assert (before["sha256"] != after["sha256"]).any() and times.items() < image_times(root).items()


def test_a_change_to_the_backbones_own_steps_remakes_only_the_rows_that_take_them(monkeypatch):
    config = study("builtin:fashion-unclip", unguided={}, given={"method": "unguided", "steps": 2})
    before = samples(run_study(config))
    monkeypatch.setattr("riskgen.steps.generate.shard_samples.QUICK_REVISION", 99)
    after = samples(run_study(config))
    assert (before["file"] == after["file"]).equals(after["method"] == "given")


def test_another_backbones_is_refused():
    blocks = {"num_encoder_blocks": (0, 0, 0, 0), "num_decoder_blocks": (0, 0, 0, 0)}
    AutoencoderTiny(**blocks).save_pretrained("taesd")
    with pytest.raises(UserError, match=r"enlarges 8 times, where .* enlarges 2 times"):
        Unclip(UNCLIP, CPU, Path("taesd"))


def test_one_of_the_right_shape_for_other_latents_is_refused():
    tiny = AutoencoderTiny.from_pretrained(BUILTIN / "fashion-tiny").requires_grad_(False)
    first = tiny.decoder.layers[0].weight
    first.copy_(first.roll(1, 1))
    tiny.save_pretrained("other")
    backbone = {"path": "builtin:fashion-unclip", "tiny_autoencoder": "other"}
    with pytest.raises(UserError, match="`tiny_autoencoder: none`"):
        run_study(study(backbone, riskydiff={}))


@pytest.fixture
def poorly_imitated(models):
    """The demo's backbone, with a tiny decoder whose pictures are far too dark."""
    unclip = Unclip(UNCLIP, CPU, BUILTIN / "fashion-tiny")
    tiny = unclip.tiny_decoder
    unclip.tiny_decoder = lambda latents: 0.6 * tiny(latents)
    return Models(backbone=unclip, classifier=models.classifier)


def test_an_image_that_needs_no_push_is_the_full_decoders(poorly_imitated, models, clothes):
    embeds, labels = models.unclip.image_encoder(clothes[0][:4]), clothes[1][:4]
    barely_pushed = apply("riskydiff", poorly_imitated, embeds, labels, scale=1e-6)
    assert torch.allclose(barely_pushed, apply("unguided", models, embeds, labels), atol=1e-4)


def test_the_saved_image_is_the_one_that_the_target_last_saw(poorly_imitated, models, clothes):
    seen, embeds = [], models.unclip.image_encoder(clothes[0])
    with models.classifier.register_forward_pre_hook(
        lambda _, given: seen.append(given[0].detach())
    ):
        made = apply(
            "riskydiff", poorly_imitated, embeds, clothes[1], retakes=0, finishing_steps=40
        )
    apart = (made.clamp(0, 1).flatten(1)[:, None] - torch.cat(seen).flatten(1)).abs().amax(2)
    assert apart.amin(1).max() < 1e-4 and error_rate(models, made, clothes[1]) == 1


def test_fast_takes_the_schedulers_steps_but_for_the_idle_last_one(models):
    ours, theirs = models.unclip.quick_steps(1.0), models.unclip.steps(4)
    assert [step.timestep for step in theirs] == [*(step.timestep for step in ours), 1]
    assert ours[-1].next_signal == theirs[-1].next_signal
    assert models.unclip.quick_steps(0.5) == models.unclip.steps(3, 0.5)

"""Every method: one table for its behaviour, and one check each of its update rule."""

import math
from types import SimpleNamespace

import pytest
import torch
from helpers import CPU, apply, error_rate, make_batch
from pyautoattack import AutoAttack
from pyautoattack.square import SquareAttack

from riskgen.errors import UserError
from riskgen.methods.aca import fit_null_text, invert
from riskgen.methods.autoattack import _seed
from riskgen.methods.interface import Models
from riskgen.methods.purifier import Purifier
from riskgen.models.latent import Condition
from riskgen.models.schedule import Estimate, Step
from riskgen.runtime.tensors import as_saved, to_pixels
from riskgen.study.attacks import Aca
from riskgen.study.methods import METHODS

EPS = 24 / 255
# Settings, the control's changes to them, and whether the result stays within `eps`.
BEHAVIOUR = {
    "riskydiff": ({"scale": 2.5}, {"scale": 0}, False),
    "floor": ({}, {"psnr": 99}, False),
    "advdiff": (
        {"steps": 6, "guided_share": 0.5, "rounds": 2},
        {"scale": 0, "restart_scale": 0},
        False,
    ),
    "advdiffuser": ({"steps": 5, "iterations": 4, "step_size": 0.05}, {"scale": 0}, False),
    "taigen": (
        {"recipe": "paper", "t": 10, "window": [10, 2], "iterations": 3, "eps": 0.05},
        {"eps": 0},
        False,
    ),
    "aca": (
        {
            "steps": 3,
            "cfg": 2,
            "iterations": 4,
            "inversion_iterations": 1,
            "radius": 0.4,
            "step_size": 0.1,
            "fidelity": 0,
        },
        {"radius": 0},
        False,
    ),
    "conditions": ({"conditions": ["noise", "tilt"]}, {"conditions": "jpeg", "severity": 1}, False),
    "pgd": ({"eps": EPS, "random_start": True}, {"eps": 0}, True),
    "mifgsm": ({"eps": EPS}, {"eps": 0}, True),
    # The small CNN minds where things are, so shuffled blocks would tell little about it.
    "bsr": ({"eps": EPS, "steps": 4, "copies": 3, "blocks": 1}, {"eps": 0}, True),
    "warp": ({"psnr": 24, "steps": 8}, {"psnr": 99}, False),
    "adamsi": ({"eps": EPS}, {"eps": 0}, True),
    "autoattack": ({"eps": EPS, "steps": 5, "queries": 20}, {"eps": 0}, True),
    "square": ({"eps": EPS, "queries": 200}, {"eps": 0}, True),
    "spsa": ({"eps": EPS, "steps": 12, "probes": 16, "lr": 0.03}, {"eps": 0}, True),
    "bpda-eot": ({"eps": EPS, "steps": 6}, {"eps": 0}, True),
    "diff-bpda": ({"eps": EPS, "steps": 4}, {"eps": 0}, True),
    "joint": ({"eps": EPS, "steps": 8}, {"eps": 0}, True),
}


def test_the_table_has_every_method_but_the_controls():
    assert set(BEHAVIOUR) == set(METHODS) - {method.control for method in METHODS.values()}


@pytest.mark.parametrize("name", BEHAVIOUR)
def test_raises_the_error_above_its_control(name, models, clothes):
    (settings, off, bounded), (images, labels) = BEHAVIOUR[name], clothes
    inputs = models.unclip.image_encoder(images) if METHODS[name].kind == "generate" else images
    made = as_saved(apply(name, models, inputs, labels, **settings))
    control = as_saved(apply(name, models, inputs, labels, **settings | off))
    assert error_rate(models, made, labels) > error_rate(models, control, labels) + 0.1
    if bounded:
        assert ((made - images) * 255).round().abs().max() <= 24
        assert control.equal(images)


@pytest.mark.parametrize("name", ["bpda-eot", "diff-bpda", "joint", "autoattack"])
def test_attacks_through_the_purifier(name, models, clothes):
    defended = Models(classifier=models.classifier, purifier=Purifier(models.ddpm, 1))
    extra = {"votes": 2} if name == "bpda-eot" else {}
    made = apply(name, defended, *clothes, eps=EPS, steps=6, copies=2, **extra)
    assert (made != clothes[0]).flatten(1).any(1).sum() >= 18
    cleaned = defended.purifier(made, make_batch(*clothes, seed=9).noise)
    assert error_rate(models, cleaned, clothes[1]) > error_rate(models, *clothes) + 0.1


@pytest.mark.parametrize(
    ("name", "theirs", "options"),
    [("pgd", "PGD", {"random_start": False}), ("mifgsm", "MIFGSM", {})],
)
def test_sign_attacks_match_torchattack(name, theirs, options, models, clothes):
    theirs = getattr(pytest.importorskip("torchattack", reason="`make install` adds it"), theirs)
    attack = theirs(
        models.classifier, device=CPU.device, eps=8 / 255, steps=4, alpha=2 / 255, **options
    )
    ours = apply(name, models, *clothes, eps="8/255", steps=4, step_size="2/255")
    assert ((ours - attack(*clothes)).abs() > 1e-5).float().mean() < 0.02


def test_square_and_autoattack_are_the_librarys(models, clothes):
    right = models.classifier(clothes[0]).argmax(1) == clothes[1]
    images, labels = clothes[0][right][:8].contiguous(), clothes[1][right][:8]
    seed = _seed(make_batch(images, labels))
    square = SquareAttack(models.classifier, n_queries=40, eps=EPS, seed=seed, resc_schedule=False)
    theirs = square.perturb(images, labels)
    ours = apply("square", models, images, labels, eps=EPS, queries=40)
    fooled = models.classifier(theirs).argmax(1) != labels
    assert fooled.any() and torch.allclose(ours[fooled], theirs[fooled], atol=1e-6)
    assert ((ours - images).abs().amax((1, 2, 3)) > EPS / 2).all(), "failed attempts are kept"
    theirs, _ = AutoAttack(models.classifier, eps=0.2, seed=seed).run_standard_evaluation(
        images, labels
    )
    assert torch.allclose(apply("autoattack", models, images, labels, eps=0.2), theirs, atol=1e-6)


# Worked examples on a two-pixel image, whose wrong class has the logit w . x + bias.
W = torch.tensor([2.0, -1.0])
GREY, FIRST = torch.full((1, 1, 1, 2), 0.5), torch.tensor([0])


def linear(bias=-3.0, purifier=None, **models):
    def classifier(images):
        return torch.nn.functional.pad((images.flatten(1) @ W + bias)[:, None], (1, 0))

    classifier.std = 1.0
    return Models(classifier=classifier, purifier=purifier, **models)


def moved(images):
    return ((images - GREY) * 255).flatten().tolist()


def test_adamsi_worked_example():
    step, p1 = 0.01, 1 / (1 + math.exp(2.5))
    # The first move is step * sign(g), which raises the logit by 3 * step.
    p2 = 1 / (1 + math.exp(2.5 - 3 * step))
    inertia = 0.6**0.5 * 3 * p1 / (0.6 * 3 * p2 + 1)
    expected = 255 * (step + step * p2 / math.sqrt((p1**2 + p2**2) / 2) + inertia * step)
    made = apply("adamsi", linear(), GREY, FIRST, eps=0.2, steps=2, step_size=step)
    assert moved(made) == pytest.approx([expected, -expected], rel=1e-3)


def test_spsa_first_adam_step_is_the_rate_times_the_gradients_sign():
    made = apply("spsa", linear(), GREY, FIRST, eps=0.2, steps=1, probes=200, lr=3 / 255)
    assert moved(made) == pytest.approx([3, -3], abs=1e-3)


def flip(images, noise):
    return 1 - images


def test_bpda_ignores_the_purifiers_slope_and_stops_at_a_confirmed_break():
    made = apply("bpda-eot", linear(purifier=flip), GREY, FIRST, steps=3, copies=2)
    assert moved(made) == pytest.approx([6, -6], abs=1e-3)
    # Two steps of 2/255 raise the logit by 12/255, and this bias needs 10/255.
    made = apply("bpda-eot", linear(-0.5 - 10 / 255), GREY, FIRST, steps=4)
    assert moved(made) == pytest.approx([4, -4], abs=1e-3)


def test_diff_bpda_averages_the_copies_gradients():
    shifts = iter([-0.3, 0.1])
    models = Models(
        classifier=lambda x: torch.stack(
            [0 * x.sum((1, 2, 3)), (x - 0.5).square().sum((1, 2, 3))], 1
        ),
        purifier=lambda images, noise: images + next(shifts),
    )
    # The copies pull opposite ways; a mean of signs would be zero, and the larger gradient wins.
    made = apply("diff-bpda", models, GREY, FIRST, steps=1, copies=2, step_size="2/255")
    assert moved(made) == pytest.approx([-2, -2], abs=1e-3)


def test_joint_takes_half_a_step_each_way():
    models = linear(purifier=lambda images, noise: images + 0.1)
    assert moved(apply("joint", models, GREY, FIRST, steps=1, copies=3)) == pytest.approx(
        [2, 0], abs=1e-3
    )


def still_backbone():
    """Latents are pixels, sampling leaves them alone, and the start is grey."""

    def still(z, step, *_):
        return Estimate.from_noise(z, 0 * z, step.signal)

    return SimpleNamespace(
        size=2,
        latent_shape=lambda size: (1, 1, 2),
        steps=lambda count: [Step(0, 0.9, 0.9)] * count,
        text_condition=lambda prompts: Condition(*[torch.zeros(len(prompts), 1)] * 3),
        estimate=still,
        denoiser=lambda condition, cfg: still,
        pure_noise=lambda noise, first: noise,
        decode=lambda z: z,
        encode=lambda images: images[:, :, :1],
    )


@pytest.fixture
def grey_start(monkeypatch):
    monkeypatch.setattr("riskgen.runtime.noise.Noise.normal", lambda *_: GREY.clone())


def test_advdiff_worked_example(grey_start):
    def guidance(z):
        return W * (1 - torch.sigmoid(z.flatten() @ W - 3))

    first = GREY + 0.01 * guidance(GREY)
    restart = GREY + 0.02 * guidance(first)
    settings = {"steps": 5, "rounds": 2, "scale": 0.01, "restart_scale": 0.02}
    made = apply("advdiff", linear(backbone=still_backbone()), GREY, FIRST, **settings)
    assert torch.allclose(made, restart + 0.01 * guidance(restart))


def test_advdiffuser_stays_in_its_box_and_stops_when_wrong(grey_start):
    def run(bias):
        models = linear(bias, backbone=still_backbone())
        return (apply("advdiffuser", models, GREY, FIRST, steps=1) - GREY).flatten().tolist()

    assert run(-3.0) == pytest.approx([0.04, -0.04], abs=1e-6)  # 0.4 * (1 - 0.9)
    assert run(-0.55) == pytest.approx([0.02, -0.02], abs=1e-6)


def test_aca_worked_example():
    models = linear(backbone=still_backbone())
    made = apply("aca", models, GREY, FIRST, steps=1, cfg=1, iterations=3, fidelity=0)
    assert (made - GREY).flatten().tolist() == pytest.approx(
        [0.1, -0.1], abs=1e-5
    )  # 3 * 0.04, clipped


@torch.no_grad()
def test_null_text_brings_guided_sampling_back_to_the_image(models, clothes):
    unclip, batch = models.unclip, make_batch(clothes[0][:2], clothes[1][:2])
    steps, condition = unclip.steps(4), unclip.text_condition(batch.prompts)
    path = invert(unclip, unclip.encode(batch.inputs), steps, condition)

    def miss(conditions):
        latents = path[0]
        for step, each in zip(steps, conditions, strict=True):
            latents = unclip.estimate(latents, step, each, 4).at(step.next_signal)
        return (latents - path[-1]).norm()

    assert miss(fit_null_text(unclip, path, steps, condition, Aca(cfg=4))) < miss([condition] * 4)


def test_nan_is_refused_before_it_becomes_a_black_image():
    with pytest.raises(UserError, match="precision: float32"):
        to_pixels(torch.full((1, 3, 2, 2), math.nan))

"""`bsr`, `warp`, TAIGen on photographs, and attacks on several targets at once."""

import math
import random

import pytest
import torch
import torch.nn.functional as F
from helpers import CPU, apply, clothes_folder, error_rate, image_bytes, run_study, samples

import riskgen
from riskgen.errors import UserError
from riskgen.evaluation.quality import distortion
from riskgen.methods.bsr import Cuts, Layout
from riskgen.methods.interface import Models
from riskgen.methods.warp import warped
from riskgen.runtime.noise import Noise
from riskgen.runtime.tensors import as_saved
from riskgen.study.attacks import Bsr, Taigen

# Three parts, which are put in reverse order. They divide 28 and 42 pixels evenly.
SHARES, REVERSED = torch.tensor([2 / 7, 3 / 14, 1 / 2]), torch.tensor([2, 1, 0])


def same_layout(count, upright, degrees):
    return Layout(
        torch.full((count,), upright),
        Cuts(SHARES.expand(count, 3), REVERSED.expand(count, 3)),
        torch.full((count, 3), math.radians(degrees)),
        Cuts(SHARES.expand(count, 3, 3), REVERSED.expand(count, 3, 3)),
    )


@pytest.fixture
def their_bsr(monkeypatch, models):
    """torchattack's, with `same_layout` in place of its random draws."""
    torchattack = pytest.importorskip("torchattack", reason="`make install` adds it")

    def made(upright, degrees, **options):
        def shuffle(items):
            if upright or len(items) == 3:  # the list of two is that of the axes
                items.reverse()

        monkeypatch.setattr(random, "shuffle", shuffle)
        monkeypatch.setattr("torchvision.transforms.RandomRotation.get_params", lambda *_: degrees)
        attack = torchattack.BSR(models.classifier, device=CPU.device, **options)
        attack._gen_rand_lengths = lambda length: (SHARES * length).round().int().tolist()
        return attack

    return made


@pytest.mark.parametrize("upright", [False, True])
@pytest.mark.parametrize("degrees", [0, 17, -24])
def test_bsr_shuffles_and_rotates_as_torchattack_does(their_bsr, upright, degrees):
    images = torch.rand(2, 3, 28, 42, generator=torch.Generator().manual_seed(0))
    attack = their_bsr(upright, degrees)
    ours, theirs = same_layout(2, upright, degrees).applied(images), attack._bsr_shuffle(images)
    # torchvision darkens the partly covered pixels at a strip's edge a second time.
    coverage = same_layout(2, upright, degrees).applied(torch.ones_like(images))
    assert (ours * coverage - theirs).abs().max() < 1e-4


def test_bsr_takes_torchattacks_steps(their_bsr, models, clothes, monkeypatch):
    monkeypatch.setattr(Layout, "drawn", lambda *_: same_layout(24, True, 0))
    theirs = their_bsr(True, 0, steps=4, num_scale=2)(*clothes)
    ours = apply("bsr", models, *clothes, steps=4, copies=2)
    assert ((ours - theirs).abs() > 1e-5).float().mean() < 0.02
    defaults, ours = their_bsr(True, 0), Bsr()
    assert (ours.eps, ours.steps, ours.momentum) == (defaults.eps, defaults.steps, defaults.decay)
    assert (ours.copies, ours.blocks) == (defaults.num_scale, defaults.num_block)


@pytest.mark.parametrize("seed", range(8))
def test_a_shuffle_without_rotation_keeps_every_pixel(seed):
    rng = random.Random(seed)
    shape = (3, 1, rng.randint(1, 30), rng.randint(1, 30))
    images = torch.arange(math.prod(shape)).float().view(shape) / 1000
    settings = Bsr(blocks=rng.randint(1, 6), degrees=0)
    copy = Layout.drawn(Noise.of(seed, range(3), CPU.device), settings).applied(images)
    assert torch.allclose(copy.flatten(1).sort().values, images.flatten(1), atol=1e-4)


def test_a_warp_turns_a_wide_image_without_shearing_it(monkeypatch):
    for name in ("ZOOM", "STRETCH", "SHIFT", "BEND"):
        monkeypatch.setattr(f"riskgen.methods.warp.{name}", 0)
    down, across = torch.meshgrid(torch.arange(60) - 29.5, torch.arange(120) - 59.5, indexing="ij")
    rings = (down.square() + across.square()).sqrt().expand(4, 1, 60, 120)
    copy = warped(rings, Noise.of(0, range(4), CPU.device))
    assert (copy - rings)[rings < 25].abs().max() < 0.6 and not torch.allclose(copy, rings, atol=1)


@pytest.fixture
def photos(clothes):
    """Large enough to count as photographs, and not square."""
    images = as_saved(F.interpolate(clothes[0][:4], (58, 63), mode="bilinear"))
    return images, clothes[1][:4]


@pytest.mark.parametrize(
    ("name", "settings"),
    [("warp", {"steps": 4}), ("taigen", {"warp_steps": 4}), ("bsr", {"steps": 2, "copies": 2})],
)
def test_a_photograph_does_not_depend_on_its_batch(name, settings, models, photos):
    together = apply(name, models, *photos, **settings)
    alone = apply(name, models, photos[0][2:3], photos[1][2:3], [2], **settings)
    assert (alone[0] - together[2]).abs().mean() < 1e-4 < (together - photos[0]).abs().mean()


def test_warp_keeps_its_bounds_and_fools_a_model_that_minds_where_things_are(models, clothes):
    made = as_saved(apply("warp", models, *clothes, steps=10, psnr=30, bound="20/255"))
    distance = distortion(made, clothes[0])
    assert distance["psnr"].min() > 29.9 and distance["linf"].max() == 20 / 255
    plain = apply("pgd", models, *clothes, eps="8/255")  # which is as far, at most
    assert error_rate(models, made, clothes[1]) >= error_rate(models, plain, clothes[1])


def test_warp_steps_are_for_photographs_alone(models, clothes, photos):
    def differs(images, labels):
        few, none = (apply("taigen", models, images, labels, warp_steps=n) for n in (3, 0))
        return not few.equal(none)

    assert differs(*photos) and not differs(clothes[0][:4], clothes[1][:4])


def test_the_denoiser_sees_a_photograph_whole_and_small_or_in_tiles_that_move(models, photos):
    def seen(**settings):
        inputs = []
        with models.ddpm.unet.register_forward_pre_hook(lambda _, x: inputs.append(x[0].shape)):
            apply("taigen", models, photos[0][:1], photos[1][:1], warp_steps=0, **settings)
        return [(count, height) for count, _, height, _ in inputs]

    assert seen() == [(1, 28), (1, 28)]
    # Moved by 21 pixels, the grid needs a fourth column for an image that is 64 wide.
    photos = F.pad(photos[0], (0, 1)), photos[1]
    assert seen(tiles=True, steps=4) == [(9, 28), (9, 28), (9, 28), (12, 28)]


def test_stored_photographs_of_the_tiled_recipe_are_made_again(monkeypatch):
    def study():
        classifier = {"model": "builtin:small-cnn", "size": 56, "train": {"steps": 1}}
        row = {"diffusion": "ddpm", "warp_steps": 1}
        return {
            "study": "s",
            "datasets": {"d": {"path": folder, "judge": "none"}},
            "classifiers": {"c": classifier},
            "diffusion": {"ddpm": "builtin:fashion-ddpm"},
            "experiments": {"e": {"targets": "c", "images": 1, "methods": {"taigen": row}}},
        }

    folder = clothes_folder("photos", 10, size=56)
    with monkeypatch.context() as before:
        before.setattr("riskgen.study.attacks.Taigen.revision", lambda *_: 0)
        old = image_bytes(run_study(study(), rules=["attack"]))
    assert len(image_bytes(run_study(study(), rules=["attack"]))) == 2 * len(old) == 2


def test_settings_for_photographs_are_departures_and_tell_rows_apart():
    assert Taigen().departures["warp_steps"] == (50, 0)
    purifier = Taigen(recipe="through-purifier")
    assert purifier.departures["tiles"] == (True, False) and "warp_steps" not in purifier.departures
    for recipe in ("fast", "through-purifier"):
        assert not {"tiles", "warp_steps"} & Taigen(recipe=recipe).changes.keys()
        rows = [
            Taigen(recipe=recipe, warp_steps=n, tiles=t) for n in (0, 50) for t in (False, True)
        ]
        assert len({str(each.changes) for each in rows}) == 4
    for key, value in [("tiles", True), ("warp_steps", 5)]:
        with pytest.raises(ValueError, match="need `through_denoiser`"):
            Taigen(recipe="paper", **{key: value})


def one_pixel(column, steepness):
    """A model that the class 1 wins once that pixel is brighter than 0.51."""

    def logits(images):
        return F.pad(steepness * (images[:, :1, 0, column] - 0.51), (1, 0))

    return logits


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("pgd", {}),
        ("mifgsm", {}),
        ("adamsi", {"step_size": "2/255"}),
        ("bsr", {"blocks": 1, "degrees": 0, "copies": 1}),
        ("warp", {"steps": 1, "psnr": 40}),
    ],
)
def test_every_target_is_fooled_however_flat_its_gradient(name, settings):
    steep, flat = one_pixel(0, 100), one_pixel(7, 0.01)
    grey, label = torch.full((1, 3, 8, 8), 0.5), torch.tensor([0])
    alone = apply(name, Models(classifier=steep), grey, label, **settings)
    both = apply(name, Models(classifier=steep, other_targets=[flat]), grey, label, **settings)
    assert [each(alone).argmax() for each in (steep, flat)] == [1, 0]
    assert [each(both).argmax() for each in (steep, flat)] == [1, 1]


def test_other_targets_guide_taigen_and_are_not_unseen():
    network = {"model": "builtin:small-cnn", "train": {"steps": 30}}
    rows = {"alone": {"method": "taigen"}, "both": {"method": "taigen", "other_targets": ["b"]}}
    study = {
        "study": "s",
        "datasets": {
            "d": {"path": "builtin:fashion", "limit": {"train": 300, "val": 30, "test": 30}}
        },
        "diagnose": False,
        "classifiers": {"a": network, "b": network | {"model": "builtin:small-resnet"}},
        "diffusion": {"ddpm": "builtin:fashion-ddpm"},
        "experiments": {"e": {"targets": "a", "transfer": "b", "images": 16, "methods": rows}},
    }
    made = samples(run_study(study))
    on_b = made[made["classifier"] == "b"]
    wrong = (on_b["prediction"] != on_b["label"]).groupby(on_b["method"]).sum()
    assert wrong["both"] > wrong["alone"]
    shared = made[made["classifier"] == "a"].groupby("method")["shared"].count()
    assert shared.to_dict() == {"alone": 16, "both": 0}


def test_the_api_takes_other_targets_where_the_method_can(models, clothes):
    twin = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(3 * 28 * 28, 10))
    both = riskgen.attack(models.classifier, *clothes, "pgd", other_targets=[twin])
    assert not both.images.equal(riskgen.attack(models.classifier, *clothes, "pgd").images)
    with pytest.raises(UserError, match="aims at one model"):
        riskgen.attack(models.classifier, *clothes, "square", other_targets=[twin])

"""Lasting and shared failures, RiskyDiff from real images, and guidance that regulates itself."""

import io
import math

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import CPU, apply, clothes_folder, image_times, make_batch, run_study, samples
from PIL import Image
from scipy import ndimage

import riskgen
from riskgen.data.dataset import Dataset
from riskgen.errors import UserError
from riskgen.evaluation.failures import with_failures
from riskgen.evaluation.retakes import retaken, stays_wrong
from riskgen.methods.guidance import risky_direction
from riskgen.methods.interface import Models
from riskgen.runtime.noise import Noise
from riskgen.runtime.tensors import to_pixels
from riskgen.study.generators import RiskyDiff

SMALL = {"model": "builtin:small-cnn", "train": {"steps": 150}}


def study(methods, **experiment):
    limit = {"train": 2000, "val": 300, "test": 200}
    return {
        "study": "s",
        "datasets": {"d": {"path": "builtin:fashion", "limit": limit}},
        "classifiers": {"cnn": SMALL, "twin": SMALL},
        "diffusion": {"unclip": "builtin:fashion-unclip", "ddpm": "builtin:fashion-ddpm"},
        "experiments": {
            "e": {"targets": "cnn", "transfer": "twin", "methods": methods} | experiment
        },
    }


def test_a_retake_is_scipys_affine_map_and_a_jpeg():
    height, width = 40, 64
    smooth = ndimage.gaussian_filter(np.random.default_rng(0).random((3, height, width)), (0, 3, 3))
    image = (smooth - smooth.min()) / np.ptp(smooth)
    for seed in range(5):
        turn, zoom, across, down, light = (
            2 * Noise.of(seed, "a", CPU.device).uniform(5)[0].numpy() - 1
        )
        angle, centre = math.radians(3 * turn), np.array([height - 1, width - 1]) / 2
        matrix = np.array([[math.cos(angle), math.sin(angle)], [-math.sin(angle), math.cos(angle)]])
        matrix /= 1 + 0.04 * zoom
        offset = centre - matrix @ centre + 0.04 * np.array([down * height, across * width])
        moved = np.stack(
            [ndimage.affine_transform(c, matrix, offset, mode="nearest") for c in image], 2
        )
        pixels = (255 * (moved * (1 + 0.05 * light)).clip(0, 1)).round().astype(np.uint8)
        Image.fromarray(pixels).save(file := io.BytesIO(), "JPEG", quality=95)
        ours = retaken(torch.tensor(image[None]).float(), Noise.of(seed, "a", CPU.device))
        assert np.abs(to_pixels(ours)[0] - np.asarray(Image.open(file), int)).mean() < 1.2


@pytest.mark.parametrize("wrong", range(9))
def test_lasting_takes_six_of_eight_retakes_in_any_order(wrong):
    answers = iter(np.random.default_rng(wrong).permutation([1] * wrong + [0] * (8 - wrong)))
    images, noise = torch.rand(1, 3, 8, 8), Noise.of(0, "a", CPU.device)
    lasts = stays_wrong(lambda _: torch.eye(2)[[next(answers)]], images, torch.tensor([0]), noise)
    assert bool(lasts) == (wrong >= 6)


def test_each_step_of_a_failure_has_to_be_earned():
    # The target's answer, on the source, on retakes; the judge's; the unseen classifier's.
    cases = {
        "lasting and shared": (1, 0, True, 0, 2),
        "fleeting": (1, 0, False, 0, 0),
        "destroyed": (1, 0, True, 1, 1),
        "already wrong": (1, 1, True, 0, 1),
        "right": (0, 0, False, 0, 1),
        "no source": (1, None, True, 0, 0),
        "unjudged": (1, 0, True, None, 1),
    }
    columns = ["prediction", "source_prediction", "stays_wrong", "judge", "other"]
    own = pd.DataFrame(cases.values(), columns=columns).convert_dtypes()
    own = own.assign(
        sample_id=list(cases), sha256=list(cases), label=0, classifier="t", weighed=True
    )
    others = [
        own.assign(classifier="unseen", prediction=own["other"]),
        own.assign(classifier="seen"),
    ]
    records = pd.concat([own, *others], ignore_index=True).astype({"prediction": int})
    marked = (
        with_failures(records, {}, "t", ["unseen"])
        .query("classifier == 't'")
        .set_index("sample_id")
    )
    found = {
        k: set(marked.index[marked[k].fillna(False)]) for k in ("verified", "lasting", "shared")
    }
    assert found == {
        "verified": {"lasting and shared", "fleeting", "no source"},
        "lasting": {"lasting and shared", "no source"},
        "shared": {"lasting and shared"},
    }
    assert marked.loc["unjudged", ["verified", "lasting", "shared"]].isna().all()


def test_the_default_recipes_failures_last_and_pixel_noise_does_not():
    methods = {name: {"diffusion": "unclip"} for name in ("riskydiff", "unguided", "floor")}
    methods["both"] = {"method": "riskydiff", "diffusion": "unclip", "other_targets": ["twin"]}
    rows = samples(root := run_study(study(methods, per_category=4)))
    own, twin = (rows[rows["classifier"] == name].reset_index() for name in ("cnn", "twin"))
    rates = own.groupby("method")[["verified", "lasting"]].mean()
    assert rates["lasting"]["riskydiff"] > 0.5 > 0.15 > rates["lasting"]["unguided"]
    assert rates["lasting"]["floor"] < 0.75 * rates["verified"]["floor"]

    aimed_at_both = own["method"] == "both"
    assert own["shared"].isna().equals(aimed_at_both), "a guiding classifier is not unseen"
    expected = own["verified"] & (twin["prediction"] != twin["label"])
    assert own["shared"][~aimed_at_both].tolist() == expected[~aimed_at_both].tolist()
    assert (
        twin["lasting"][aimed_at_both].mean() > twin["lasting"][own["method"] == "riskydiff"].mean()
    )

    table = pd.read_csv(root / "tables/e-results.csv", index_col="Method")
    count = own["lasting"][own["method"] == "riskydiff"].sum()
    assert f"({count}/40;" in table["Lasting failures, %"]["riskydiff"] and "PSNR, dB" not in table
    assert pd.read_csv(root / "failures/e/metadata.csv")["lasting"].sum() == own["lasting"].sum()


@pytest.mark.parametrize(
    "backbone", [{"diffusion": "ddpm"}, {"diffusion": "unclip", "source": "real"}]
)
def test_samples_start_from_training_images_and_record_them(backbone):
    config = study({"riskydiff": backbone, "unguided": backbone}, per_category=2)
    config["experiments"]["e"]["methods"]["far"] = backbone | {
        "method": "unguided",
        "strength": 0.8,
    }
    rows = samples(root := run_study(config)).query("classifier == 'cnn'")
    origins = Dataset.load(root / "work/data/d").table.set_index("id").loc[rows["source_id"]]
    assert (
        set(origins["split"]) == {"train"} and origins["label"].tolist() == rows["label"].tolist()
    )
    assert not (rows["copy_of"] == rows["source_id"]).any()

    made, before = (
        np.stack([Image.open(root / k) for k in rows[c]]) / 255 for c in ("file", "source_file")
    )
    assert rows["psnr"].to_numpy() == pytest.approx(
        -10 * np.log10(((made - before) ** 2).mean((1, 2, 3)))
    )
    psnr = rows.groupby("method")["psnr"].mean()
    assert psnr["far"] < psnr["unguided"] - 1

    risky = rows[rows["method"] == "riskydiff"]
    assert (risky["source_prediction"] == risky["label"]).all() and "accepted" in set(
        risky["screening"]
    )
    assert risky["lasting"].mean() > rows["lasting"][rows["method"] == "unguided"].mean() + 0.25

    earlier = image_times(root)
    config["experiments"]["e"]["per_category"] = 3
    assert earlier.items() < image_times(run_study(config)).items()


def test_a_folder_of_test_images_alone_gives_no_origins(fashion_run):
    config = study({"unguided": {"diffusion": "ddpm"}}, per_category=1, transfer=[])
    weights = str(fashion_run / "classifiers/cnn/model.safetensors")
    names = Dataset.load(fashion_run / "work/data/fashion").card.classes
    cnn = {
        "model": "builtin:small-cnn",
        "weights": weights,
        "classes": [each.key for each in names],
    }
    config |= {
        "datasets": {"d": {"path": clothes_folder("d", 3), "judge": "none"}},
        "classifiers": {"cnn": cnn},
    }
    with pytest.raises(UserError, match="only test images"):
        run_study(config)


def test_an_error_that_the_source_had_is_no_failure_of_the_attack():
    rows = samples(run_study(study({"pgd": {"eps": 0}}, images=100)))
    wrong = rows["prediction"] != rows["label"]
    assert (wrong & (rows["judge"] == rows["label"])).any() and not rows["verified"].any()
    assert rows["source_prediction"].equals(rows["prediction"])


@pytest.mark.parametrize("holder", ["cnn", "builtin:fashion-judge"])
def test_the_holder_is_neither_the_target_nor_the_judge(holder):
    config = study({"riskydiff": {"diffusion": "unclip"}}, per_category=1)
    config["datasets"]["d"]["holder"] = holder
    with pytest.raises(UserError, match="neither a target nor the judge"):
        run_study(config)


def test_guidance_goes_on_while_the_true_class_leads_however_unlikely_it_is(models):
    def length(lead):
        def classifier(images):
            logits = images.flatten(1)[:, :1000] * 1e-3
            return logits + lead * (torch.arange(1000) == 0)

        settings = RiskyDiff(stop_below=0.4, retakes=0)
        images = torch.rand(1, 3, 28, 28)
        batch, given = (
            make_batch(images, torch.tensor([0])),
            Models(classifier=classifier, backbone=models.ddpm),
        )
        return float(risky_direction(2 * images - 1, batch, given, settings)[0].norm())

    # With a lead of 3 over 999 others, the true class has a probability of 2%.
    assert length(3) == pytest.approx(1, abs=1e-4) and length(-3) == 0


def test_the_pilot_changes_only_the_scale_and_its_time_is_counted():
    row = {"diffusion": "unclip", "scale": "auto", "steps": 1, "pilot_images": 10}
    root = run_study(study({"riskydiff": row}, per_category=1))
    pilot = pd.read_json(next(root.glob("work/pilots/*.json")), typ="series")
    assert list(pilot["chosen"]) == ["scale"]
    assert samples(root).query("classifier == 'cnn'")["seconds"].sum() > pilot["seconds"]


def test_the_api_starts_from_the_given_images_on_a_ddpm(models, clothes):
    options = {
        "diffusion": "builtin:fashion-ddpm",
        "mean": [0.5] * 3,
        "std": [0.5] * 3,
        "per_category": 1,
    }
    made = riskgen.generate(models.classifier.network, *clothes, **options)
    nearest = torch.cdist(made.images.flatten(1), clothes[0].flatten(1)).argmin(1)
    assert clothes[1][nearest].equal(made.labels) and made.wrong.float().mean() > 0.5


def test_the_floor_keeps_its_bound(models, clothes):
    embeds = models.unclip.image_encoder(clothes[0])
    plain = apply("unguided", models, embeds, clothes[1]).clamp(0, 1)
    noisy = apply("floor", models, embeds, clothes[1], psnr=35, retakes=1)
    assert -10 * (noisy - plain).square().mean((1, 2, 3)).log10().max() == pytest.approx(
        35, abs=0.01
    )

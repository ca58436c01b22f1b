"""Every method, training and the demo in half precision, against float32 on the CPU.

RISKGEN_TEST_DEVICE names the device: `cuda` unless it is set to `mps` or `cpu`. A GPU has its own
random numbers and rounding, so results are compared by what they achieve, not bit by bit.
"""

import json
import math
import os
from functools import cache, partial
from pathlib import Path

import pandas as pd
import pytest
import torch
from helpers import CPU, ROOT, apply, make_batch, riskgen, run_study, samples
from safetensors.torch import load_file

from riskgen.data.layouts.fashion import NAMES
from riskgen.methods.compiling import compiled
from riskgen.methods.gradients import lead
from riskgen.methods.interface import Models
from riskgen.methods.purifier import Purifier
from riskgen.methods.running import method_function
from riskgen.models.architectures import small_cnn
from riskgen.models.cards import ClassifierCard
from riskgen.models.classifier import Classifier
from riskgen.models.clip import text_embeddings
from riskgen.models.ddpm import Ddpm
from riskgen.models.unclip import Unclip
from riskgen.runtime.cuda import cuda_fault
from riskgen.runtime.devices import Hardware
from riskgen.runtime.gpus import visible_cards
from riskgen.runtime.resampling import resized
from riskgen.runtime.tensors import as_saved
from riskgen.steps.models.predict import classify
from riskgen.steps.origins import BUILTIN
from riskgen.study.conditions import CONDITIONS
from riskgen.study.config import Compute
from riskgen.study.experiments import MethodRow
from riskgen.study.load import read_study_file
from riskgen.study.methods import METHODS
from riskgen.study.training import BackboneTraining, Training
from riskgen.training.backbones import train_backbone
from riskgen.training.classifiers import train_classifier
from riskgen.training.conditions import changed_at_random
from riskgen.training.trivial_augment import trivially_augmented

pytestmark = pytest.mark.gpu

DEVICE = os.environ.get("RISKGEN_TEST_DEVICE", "cuda")
HALVES = {"cuda": ["bfloat16", "float16"], "mps": ["float16"], "cpu": ["bfloat16"]}[DEVICE]
only_cuda = pytest.mark.skipif(DEVICE != "cuda", reason="only CUDA reports when the host waits")
IMAGES = 16
ROWS = [
    *({"method": name} for name in METHODS),
    *({"method": name, "recipe": "paper"} for name in ("riskydiff", "taigen")),
]
ON_PHOTOGRAPHS = [
    {"method": "taigen", "recipe": "fast", "warp_steps": 5},
    {"method": "taigen", "recipe": "through-purifier", "steps": 2},
    {"method": "warp", "steps": 5},
    {"method": "bsr", "steps": 4, "copies": 4},
]
ALTERATIONS = {
    "trivialaugment": trivially_augmented,
    "conditions": partial(changed_at_random, severities=dict.fromkeys(CONDITIONS, 2)),
}
# Changes to the `small` recipe, and what alters its batches.
LESSONS = {
    "plain": ({}, None),
    "cifar": ({"optimizer": "sgd", "lr": 0.01, "augment": "cifar", "clip_norm": 5}, None),
    "domainbed": ({"optimizer": "adam", "weight_decay": 0, "augment": "domainbed"}, None),
    "mixup": ({"mixup": 1.0, "augment": "noisy"}, None),
    "trivialaugment": ({"relative_lr": True, "lr": 0.05, "augment": "zoom"}, "trivialaugment"),
    "conditions": ({"batch_size": 32}, "conditions"),
}


@pytest.fixture(scope="session", autouse=True)
def device_is_there():
    fault = cuda_fault() if DEVICE == "cuda" and visible_cards() else None
    if fault or not getattr(torch, DEVICE).is_available():
        cause = fault or f"These tests need a GPU, and torch finds no {DEVICE} device."
        advice = "`make test-gpu DEVICE=cpu` runs them on the CPU, in bfloat16."
        pytest.exit(f"{cause}\n{advice}", pytest.ExitCode.TESTS_FAILED)


@pytest.fixture(scope="module", params=HALVES)
def half(request):
    on_old_card = DEVICE == "cuda" and not torch.cuda.is_bf16_supported(including_emulation=False)
    if request.param == "bfloat16" and on_old_card:
        pytest.skip("this card has no bfloat16")
    return Hardware.of(Compute(device=DEVICE, precision=request.param))


@pytest.fixture(scope="session")
def loaded(fashion_run):
    @cache
    def load(device, precision, defended=False):
        hardware = Hardware.of(Compute(device=device, precision=precision))
        ddpm, folder = Ddpm(BUILTIN / "fashion-ddpm", hardware), BUILTIN / "fashion-unclip"
        texts = text_embeddings(folder / "image_encoder", None, NAMES, hardware)
        return Models(
            classifier=Classifier.load(fashion_run / "classifiers/cnn", hardware),
            ddpm=ddpm,
            backbone=Unclip(folder, hardware, BUILTIN / "fashion-tiny"),
            text_embeds=texts.to(device),
            purifier=Purifier(ddpm, 1) if defended else None,
        )

    return load


@pytest.fixture(scope="session")
def prepared(loaded, clothes):
    """A method in miniature, ready to be called on 16 samples."""

    @torch.no_grad()
    def prepare(given, device, precision):
        row = MethodRow(**given)
        row = row.changed(**row.settings.in_miniature())
        own = loaded(device, precision, row.info.sees_purifier)
        inputs, labels = (each[:IMAGES].to(device) for each in clothes)
        if row.info.kind == "generate":
            inputs = own.unclip.image_encoder(inputs)
        return partial(method_function(row), make_batch(inputs, labels), own, row.settings)

    return prepare


@pytest.mark.parametrize("row", ROWS, ids=lambda row: "-".join(row.values()))
def test_a_method_achieves_what_it_does_on_the_cpu(row, half, prepared, models, clothes):
    ours = as_saved(prepared(row, DEVICE, half.settings.precision)()).cpu()
    exact = as_saved(prepared(row, "cpu", "float32")())
    assert ours.shape == exact.shape and ours.isfinite().all()
    real, labels = (each[:IMAGES] for each in clothes)
    harm, exact_harm, before = (
        float(lead(models.classifier(each), labels).mean()) for each in (ours, exact, real)
    )
    assert harm - before == pytest.approx(exact_harm - before, rel=0.25, abs=0.15)
    change, exact_change = (float((each - real).abs().mean()) for each in (ours, exact))
    assert change == pytest.approx(exact_change, rel=0.2, abs=0.5 / 255)
    if METHODS[row["method"]].kind == "generate":
        assert (ours - exact).abs().mean() < exact_change / 3, "they are other pictures"


@pytest.mark.parametrize("row", ON_PHOTOGRAPHS, ids=lambda row: row.get("recipe", row["method"]))
def test_an_attack_on_photographs_achieves_what_it_does_on_the_cpu(row, half, loaded, clothes):
    real, labels = as_saved(resized(clothes[0][:4], 64)), clothes[1][:4]
    classifier = loaded("cpu", "float32").classifier

    def harm(device, precision):
        made = apply(
            models=loaded(device, precision),
            inputs=real.to(device),
            labels=labels.to(device),
            **row,
        )
        return float((lead(classifier(made.cpu()), labels) - lead(classifier(real), labels)).mean())

    exact = harm("cpu", "float32")
    assert exact > 0 and harm(DEVICE, half.settings.precision) == pytest.approx(exact, rel=0.25)


@only_cuda
def test_the_host_never_waits_within_riskydiffs_loop(half, prepared):
    row = {"method": "riskydiff", "finishing_steps": 0}
    warming_up, watched = (prepared(row, DEVICE, half.settings.precision) for _ in range(2))
    warming_up()
    try:
        torch.cuda.set_sync_debug_mode("error")
        images = watched()
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert images.isfinite().all()


@pytest.mark.skipif(DEVICE != "cuda", reason="riskgen compiles only for CUDA")
@pytest.mark.parametrize("recipe", ["fast", "paper"])
def test_a_compiled_backbone_makes_the_same_pictures(recipe, half, prepared, loaded):
    row, precision = {"method": "riskydiff", "recipe": recipe}, half.settings.precision
    eager = prepared(row, DEVICE, precision)()
    later = prepared(row, DEVICE, precision)
    with compiled(loaded(DEVICE, precision, False).backbone):
        assert (later() - eager).abs().mean() < 0.03


@pytest.fixture(scope="session")
def trained(fashion_run, fashion):
    conventions = ClassifierCard.read(fashion_run / "classifiers/cnn").conventions

    def train(lesson, hardware, steps=120, images=3000, watch=None, **options):
        torch.manual_seed(0)
        classifier = Classifier(small_cnn(), conventions).on(hardware)
        if watch:
            classifier.network[0][0].register_forward_hook(lambda *given: watch(given[-1]))
        changes, alteration = LESSONS[lesson]
        recipe = Training(recipe="small", steps=steps, **changes)
        rows, alter = fashion.rows("train", limit=images), ALTERATIONS.get(alteration)
        train_classifier(classifier, rows, recipe, 0, hardware, alter=alter, **options)
        return classifier

    return train


@pytest.mark.parametrize("lesson", LESSONS)
def test_training_learns_as_much_as_on_the_cpu(lesson, half, trained, fashion):
    def accuracy(hardware, **options):
        classifier = trained(lesson, hardware, **options)
        answers = classify(classifier, fashion.rows("val", "test"), hardware)
        return (answers["prediction"] == answers["label"]).mean()

    types = []
    ours, exact = accuracy(half, watch=lambda result: types.append(result.dtype)), accuracy(CPU)
    assert exact > 0.55 and ours == pytest.approx(exact, abs=0.06)
    # Training in float16 would need its loss scaled, so it stays in float32.
    assert (types[0] == torch.bfloat16) == (half.settings.precision == "bfloat16")


def test_a_killed_training_ends_as_an_undisturbed_one(half, trained):
    steps = []

    def dying(_):
        steps.append(1)
        if len(steps) == 7:
            raise KeyboardInterrupt

    train = partial(trained, "domainbed", half, steps=12, images=256)
    with torch.backends.cudnn.flags(enabled=True, deterministic=True, allow_tf32=False):
        with pytest.raises(KeyboardInterrupt):
            train(watch=dying, checkpoint=Path("epoch.pt"))
        assert Path("epoch.pt").exists()
        resumed, whole = train(checkpoint=Path("epoch.pt")), train()
    torch.testing.assert_close(resumed.state_dict(), whole.state_dict())


@only_cuda
@pytest.mark.parametrize("lesson", [name for name in LESSONS if name != "conditions"])
def test_the_host_never_waits_within_an_epoch(lesson, half, trained):
    modes = ["default", "default", *["error"] * 9, "default"]
    try:
        trained(lesson, half, 12, watch=lambda _: torch.cuda.set_sync_debug_mode(modes.pop(0)))
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert not modes


@pytest.mark.parametrize("kind", ["ddpm", "unclip"])
def test_a_compact_backbone_trains_to_nearly_the_cpus_weights(kind, fashion):
    """From one start, a few steps move no weight far, whatever noise they draw."""
    settings = BackboneTraining(kind=kind, dataset="d", steps=3)
    weights = []
    for number, device in enumerate(map(torch.device, [DEVICE, "cpu"])):
        folder, rows = Path(str(number)), fashion.rows("train", limit=64)
        train_backbone(rows, NAMES, settings, 0, device, folder, folder / "scratch")
        weights.append(load_file(folder / "unet/diffusion_pytorch_model.safetensors"))
    torch.testing.assert_close(*weights, atol=0.02, rtol=0)


def demo_in_brief():
    """The demo's first target on the CPU, with fewer images and no retraining."""
    study = read_study_file(ROOT / "config/config.yaml")
    target = next(iter(study["classifiers"]))
    study["classifiers"] = {target: study["classifiers"][target]}
    for experiment in study["experiments"].values():
        fewer = {"per_category": 6} if "per_category" in experiment else {"images": 60}
        experiment |= fewer | {"targets": [target], "transfer": [], "retrain": None}
    study |= {"study": "exact", "device": "cpu", "precision": "float32", "diagnose": False}
    return target, samples(run_study(study, rules=["collect_samples"]))


def test_the_demo_finds_what_it_does_on_the_cpu():
    fastest = "auto" if DEVICE == "cuda" else HALVES[0]
    riskgen("run", "--config", f"device={DEVICE}", f"precision={fastest}")
    root, (target, exact) = Path("results/demo"), demo_in_brief()
    assert (root / "report.html").exists()
    assert json.loads((root / "summary.json").read_bytes())["classifiers"][target]["accuracy"] > 0.8
    assert pd.read_csv(root / "retraining.csv")["accuracy"].min() > 0.8

    def rates(rows):
        rows = rows[(rows["target"] == target) & (rows["classifier"] == target)]
        outcomes = rows[["verified", "lasting"]].eq(True)
        outcomes = outcomes.assign(error=rows["prediction"] != rows["label"])
        return outcomes.groupby(rows["method"]).mean()

    ours, theirs = rates(samples(root)), rates(exact)
    assert ours.index.equals(theirs.index)
    # Three standard errors of a rate over the reference's 60 images, and a little for one near 0.
    allowed = 3 * (ours * (1 - ours)).map(math.sqrt) / math.sqrt(60) + 0.05
    assert ((ours - theirs).abs() <= allowed).all(axis=None), f"{ours}\n{theirs}"

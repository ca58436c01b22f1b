"""Models as users have them: each gives its own answers, and comes back as it came."""

import json
import sys
import zipfile
from pathlib import Path

import numpy as np
import onnx
import pandas as pd
import pytest
import torch
import torchscript as jit
import torchvision
import transformers
import yaml
from helpers import CPU, run_study, samples
from onnx import TensorProto, helper, numpy_helper
from PIL import Image
from safetensors.torch import save_file
from torch import nn

import riskgen
from riskgen.checkup.command import check_study
from riskgen.data.view import View
from riskgen.errors import UserError
from riskgen.models.cards import ClassifierCard, Conventions, Network
from riskgen.models.class_order import OtherClasses
from riskgen.models.classifier import Classifier
from riskgen.models.gradcam import gradcam
from riskgen.models.networks import build
from riskgen.models.saving import save_as_loaded
from riskgen.runtime.user_code import load_python
from riskgen.scaffold.command import write_study
from riskgen.study.load import load_study, read_study_file

pytestmark = pytest.mark.filterwarnings("ignore:.*torch.jit")

# No order of these classes imitates swapping red and blue.
COLOURS = {"1": (150, 110, 90), "2": (120, 130, 100), "10": (100, 105, 125), "11": (70, 80, 60)}
MODEL_FILE = f"""
import collections
import torch
from torch import nn

class Nearest(nn.Module):
    "Answers with the class whose colour is nearest."
    def __init__(self, order={sorted(COLOURS)}, seen=lambda colours: colours / 255, gain=1):
        super().__init__()
        centres = seen(torch.tensor([{COLOURS}[name] for name in order]).float())
        gain = 30 * gain / centres.var(0).sum()
        self.conv, self.fc = nn.Conv2d(3, 3, 1, bias=False), nn.Linear(3, len(order))
        self.conv.weight.data = torch.eye(3)[:, :, None, None]
        self.fc.weight.data = gain * centres
        self.fc.bias.data = -gain * centres.square().sum(1) / 2
        self.fc.weight.data -= self.fc.weight.data.mean(0)
        self.fc.bias.data -= self.fc.bias.data.mean()

    def forward(self, x):
        return self.fc(self.conv(x).mean((2, 3)))

def ending(last, **options):
    class Ended(Nearest):
        def forward(self, x):
            return last(super().forward(x))
    return lambda: Ended(**options)

class CastsItself(Nearest):
    def forward(self, x):
        return super().forward(x.half())

Pair = collections.namedtuple("Pair", "side main")
pair = ending(lambda z: (z.roll(1, 1), z))
named_pair = ending(lambda z: Pair(-z, z))
mapping = ending(lambda z: dict(loss=z.sum(), features=z.repeat(1, 3), side=z / 99, scores=[z]))
sigmoids = ending(lambda z: torch.sigmoid(z - z.amax(1, keepdim=True).detach() + 20), gain=50)
softmax = ending(lambda z: z.softmax(1), gain=50)
noisy = ending(lambda z: nn.functional.dropout(z, 0.1))
batchwise = ending(lambda z: z - z.mean(0))
listed = ending(lambda z: z.tolist())
half = lambda: Nearest().half()
casts_itself = lambda: CastsItself().half()
natural = lambda: Nearest(order={list(COLOURS)})
shuffled = lambda: Nearest(order=["11", "1", "2", "10"])
bgr = lambda: Nearest(seen=lambda colours: colours.flip(1) / 255)
on_255 = lambda: Nearest(seen=lambda colours: (colours - 110) / 60)
caffe = lambda: Nearest(seen=lambda c: c.flip(1) - torch.tensor([103.939, 116.779, 123.68]))
five = lambda: Nearest(order=[*{list(COLOURS)}, "1"])
"""
IMAGES = torch.rand(5, 3, 16, 16, generator=torch.Generator().manual_seed(0))


@pytest.fixture(autouse=True)
def photos(own_folder):
    Path("net.py").write_text(MODEL_FILE)
    random = np.random.default_rng(0)
    for split in ("train", "test"):
        for name, colour in COLOURS.items():
            Path("d", split, name).mkdir(parents=True)
            for number in range(8):
                pixels = colour + random.integers(-40, 41, (16, 16, 3))
                Image.fromarray(pixels.astype(np.uint8)).save(f"d/{split}/{name}/{number}.png")


def made(function="Nearest"):
    return load_python(Path("net.py"), function)().eval()


def run(model, method=None, rule="predict", **entry):
    """The card, the accuracy on test images, and the results folder."""
    model = model if ":" in model else f"python:net.py:{model}"
    study = {
        "study": "s",
        "datasets": {"d": {"path": "d", "judge": "none"}},
        "classifiers": {"c": {"model": model} | entry},
        "experiments": {"e": {"targets": "c", "images": 4, "methods": method}} if method else {},
    }
    root = run_study(study, rules=["collect_samples" if method else rule])
    answers = pd.read_parquet(root / "work/predictions/c.parquet").query("split == 'test'")
    card = ClassifierCard.read(next(root.rglob("classifiers/c")))
    return card, (answers["label"] == answers["prediction"]).mean(), root


def keys_named(model, **entry):
    """The keys that a stopped run tells the user to write, read as the study file would be."""
    with pytest.raises(UserError, match="Write these keys") as raised:
        run(model, **entry)
    lines = str(raised.value).splitlines()
    assert "that are not test images" in lines[0] and "check_preprocessing: false" in lines[-1]
    return yaml.safe_load("\n".join(lines[1:-1]))


def keys_written(model, **entry):
    write_study({"path": "d"}, {"model": model} | entry, Path("study.yaml"))
    return read_study_file(Path("study.yaml"))["classifiers"]["mine"]


CAFFE = {"channel_order": "bgr", "mean": [103.939, 116.779, 123.68], "std": [1, 1, 1]}
LEFT_OPEN = [
    ("pair", {"output": "1"}),
    ("named_pair", {"output": "main"}),
    ("mapping", {"output": "scores.0"}),
    ("natural", {"classes": list(COLOURS)}),
    ("shuffled", {"classes": ["11", "1", "2", "10"]}),
    ("bgr", {"channel_order": "bgr"}),
    ("caffe", CAFFE),
]


@pytest.mark.parametrize(("model", "keys"), LEFT_OPEN)
def test_a_run_chooses_nothing_and_names_the_keys_that_let_it_go_on(model, keys):
    assert keys_named(model, min_accuracy=0) == keys
    card, accuracy, _ = run(model, **keys)
    assert accuracy == 1 and not card.choices


@pytest.mark.parametrize(("model", "keys"), LEFT_OPEN)
def test_init_writes_the_best_keys_with_what_it_measured(model, keys):
    written = keys_written(f"python:net.py:{model}")
    assert written | keys == written and run(**written)[1] == 1
    assert "gets 100.0% right" in Path("study.yaml").read_text()


def test_what_the_study_says_is_not_second_guessed():
    card, accuracy, _ = run("pair", output=0, min_accuracy=0, check_preprocessing=False)
    assert accuracy == 0 and not card.notes
    with pytest.raises(UserError, match="Did you mean 'main'"):
        run("named_pair", output="mian")
    assert not run("Nearest")[0].notes
    card, accuracy, _ = run("on_255", mean=[110] * 3, std=[60] * 3)
    assert accuracy == 1 and "divided by 255" in card.notes[0]


def test_a_low_accuracy_is_put_down_to_the_cause_that_fits():
    assert keys_named("bgr", channel_order="rgb") == {"channel_order": "bgr"}
    with pytest.raises(UserError, match="class order looks wrong") as raised:
        run("natural", classes=sorted(COLOURS))
    assert "mean:" not in str(raised.value)


@pytest.mark.parametrize(
    ("model", "entry", "finding"),
    [
        ("natural", {"classes": ["1", "2", "11", "10"]}, "class order looks wrong"),
        ("five", {"classes": ["1", "2", "11", "10", "x"]}, "class order looks wrong"),
        ("Nearest", {"mean": [0.1] * 3, "std": [1] * 3}, r"mean: \[0, 0, 0\]"),
    ],
)
def test_only_its_own_key_turns_the_check_off_and_the_least_accuracy_stays(model, entry, finding):
    for least in (0, 0.2):
        with pytest.raises(UserError, match=f"(?s){finding}.*`check_preprocessing: false`"):
            run(model, min_accuracy=least, **entry)
    assert run(model, check_preprocessing=False, min_accuracy=0.2, **entry)[1] < 1
    with pytest.raises(UserError, match="set a lower `min_accuracy`"):
        run(model, check_preprocessing=False, min_accuracy=1, **entry)


def test_check_does_not_say_that_an_unchecked_class_order_fits(capsys):
    entry = {"model": "python:net.py:natural", "classes": ["1", "2", "11", "10"]}
    study = {
        "study": "s",
        "datasets": {"d": {"path": "d", "judge": "none"}},
        "classifiers": {"c": entry | {"check_preprocessing": False}},
    }
    check_study(load_study(study), ["results/s/tables/classifiers.csv"], 1, False)
    output = capsys.readouterr().out
    assert "clean images right" in output and "class order fits" not in output


@pytest.mark.parametrize("model", ["sigmoids", "softmax", "half", "casts_itself"])
def test_saturated_and_half_precision_models_are_fooled_as_their_logits_are(model):
    _, accuracy, root = run(model, {"pgd": {"eps": "32/255"}})
    rows = samples(root)
    assert accuracy == 1 and (rows["label_name"] != rows["prediction_name"]).all()
    assert rows["zero_gradients"].sum() == 0


@pytest.mark.parametrize(
    ("model", "cause"),
    [
        ("noisy", "'c' gives different answers for the same image. Look for dropout"),
        ("batchwise", "in another batch"),
        ("listed", "returns a list with no tensor"),
    ],
)
def test_a_model_with_no_right_reading_is_refused(model, cause):
    with pytest.raises(UserError, match=cause):
        run(model)


def test_the_api_reads_models_in_the_same_ways():
    colours = torch.tensor([COLOURS[name] for name in sorted(COLOURS)], dtype=torch.uint8)
    images, labels = colours[:, :, None, None].expand(-1, -1, 8, 8), [0, 1, 2, 3]
    for model, settings in [
        ("pair", {}),
        ("half", {}),
        ("sigmoids", {}),
        ("bgr", {"channel_order": "bgr"}),
        ("on_255", {"mean": [110] * 3, "std": [60] * 3}),
    ]:
        result = riskgen.attack(made(model), images, labels, "pgd", eps="32/255", **settings)
        assert result.clean_accuracy == 1 and result.wrong.all()
        assert bool(result.notes) == (model == "pair")
    with pytest.raises(UserError, match="different answers"):
        riskgen.attack(made("noisy"), images, labels, "pgd")


def test_other_classes_are_told_apart_and_get_a_new_head():
    with pytest.raises(OtherClasses, match="train: finetune"):
        Path("d/train/10").rename("d/train/ten"), Path("d/test/10").rename("d/test/ten")
        run("five")
    card, _, root = run("five", train={"recipe": "finetune", "steps": 2}, min_accuracy=0)
    assert Classifier.load(next(root.rglob("classifiers/c")), CPU)(IMAGES).shape == (5, 4)
    assert card.trained_here


def spoiled(state):
    return state | {"fc.bias": state["fc.bias"] + torch.tensor([999, 0, 0, 0])}


def test_averaged_weights_are_taken_unless_the_raw_ones_are_clearly_better():
    good = made().state_dict()
    close = good | {"fc.bias": good["fc.bias"] + 0.01}
    wrapped = {f"module.{k}": v for k, v in close.items()} | {"n_averaged": torch.tensor(9)}
    flat = {f"net.{k}": v for k, v in good.items()} | {f"net_ema.{k}": v for k, v in close.items()}
    for content, key in [
        ({"model": good, "model_ema": wrapped}, "model_ema.module"),
        ({"state_dict": flat}, "state_dict.net_ema"),
    ]:
        torch.save(content, "w.pt")
        card, accuracy, _ = run("Nearest", weights="w.pt")
        assert accuracy == 1 and f"'{key}' is used" in card.notes[0]
    torch.save({"state_dict": good, "state_dict_ema": spoiled(good)}, "w.pt")
    assert keys_named("Nearest", weights="w.pt") == {"weights_key": "state_dict"}
    meant = {"weights_key": "state_dict_ema", "min_accuracy": 0, "check_preprocessing": False}
    assert run("Nearest", weights="w.pt", **meant)[1] == 0.25
    with pytest.raises(UserError, match="no weights under 'ema'"):
        run("Nearest", weights="w.pt", weights_key="ema")


def test_an_average_of_the_parameters_alone_takes_the_raw_batch_statistics():
    raw = build(Network(model="builtin:small-cnn"))[0]
    raw(IMAGES)
    average = {name: 2 * weight for name, weight in raw.named_parameters()}
    torch.save({"model": raw.state_dict(), "ema": average}, "w.pt")
    loaded = build(Network(model="builtin:small-cnn", weights="w.pt"))[0].state_dict()
    assert all(tensor.equal((raw.state_dict() | average)[name]) for name, tensor in loaded.items())


def retrained(network):
    """Changes every weight, saves, and checks that the file gives the changed model."""
    module = build(network)[0].eval()
    with torch.no_grad():
        for weight in module.parameters():
            weight.mul_(1.03)
    Path("out").mkdir(exist_ok=True)
    file = Path("out", save_as_loaded(module, network, Path("out")))
    conventions = Conventions(
        view=View(size=(32, 32) if "torchvision" in network.model else (16, 16))
    )
    before, changed, after = (
        Classifier(each, conventions)(IMAGES)
        for each in (
            build(network)[0],
            module,
            build(network.model_copy(update={"weights": file}))[0],
        )
    )
    assert after.equal(changed) and not after.equal(before)
    return file, changed


def test_both_copies_of_a_half_precision_checkpoint_get_the_retrained_weights():
    state = made().half().state_dict()
    torch.save({"state_dict": spoiled(state), "state_dict_ema": state, "epoch": 3}, "w.pt")
    saved = torch.load(retrained(Network(model="python:net.py:half", weights="w.pt"))[0])
    raw, average = (saved[key]["fc.weight"] for key in ("state_dict", "state_dict_ema"))
    assert raw.equal(average) and raw.dtype == torch.float16 and saved["epoch"] == 3


def test_a_wrapped_head_loads_and_comes_back_wrapped():
    theirs = torchvision.models.shufflenet_v2_x0_5().eval()
    theirs.fc = nn.Sequential(nn.Dropout(), nn.Linear(1024, 3)).eval()
    torch.save(theirs.state_dict(), "w.pt")
    network = Network(model="torchvision:shufflenet_v2_x0_5", weights="w.pt")
    module, declared = build(network)
    assert module.eval()(IMAGES).equal(theirs(IMAGES)) and "'fc.1'" in declared.notes[0]
    theirs.load_state_dict(torch.load(retrained(network)[0]))

    theirs.fc = nn.Sequential(nn.Linear(1024, 8), nn.ReLU(), nn.Linear(8, 3))
    torch.save(theirs.state_dict(), "w.pt")
    with pytest.raises(UserError, match="python:FILE:FUNCTION"):
        build(network)


def test_a_pickled_model_is_read_without_its_code_and_comes_back_whole(monkeypatch):
    Path("theirs.py").write_text(f"{MODEL_FILE}\nopen('imported', 'w').close()")
    monkeypatch.syspath_prepend(Path.cwd())
    theirs = __import__("theirs").Nearest()
    theirs.register_buffer("scratch", torch.ones(1), persistent=False)
    theirs.parts = nn.ModuleDict({"drop": nn.Dropout()})
    torch.save(nn.DataParallel(theirs), "whole.pt")
    del sys.modules["theirs"]
    Path("imported").unlink()

    assert run("Nearest", weights="whole.pt")[1] == 1
    file, logits = retrained(Network(model="python:net.py:Nearest", weights="whole.pt"))
    assert not Path("imported").exists() and zipfile.ZipFile(file).testzip() is None
    assert torch.load(file, weights_only=False).module(IMAGES).allclose(logits)
    del sys.modules["theirs"]


@pytest.mark.parametrize("suffix", [".pt", ".safetensors"])
def test_retrained_weights_remember_transform_input(suffix):
    theirs = torchvision.models.googlenet(num_classes=4, aux_logits=False, init_weights=False)
    (torch.save if suffix == ".pt" else save_file)(theirs.state_dict(), f"w{suffix}")
    network = Network(model="torchvision:googlenet", weights=f"w{suffix}", transform_input=False)
    card = run(network.model, weights=str(retrained(network)[0]), size=32, min_accuracy=0)[0]
    assert not card.network.transform_input and not card.notes


def test_transform_input_is_found_by_accuracy():
    images = [np.array(Image.open(file)) for file in sorted(Path("d/train").glob("*/*.png"))]
    inputs = torch.from_numpy(np.stack(images)).permute(0, 3, 1, 2) / 255
    inputs = nn.functional.interpolate(inputs, 32, mode="bilinear")
    theirs = torchvision.models.googlenet(num_classes=4, aux_logits=False, init_weights=False)
    for layer in theirs.modules():
        layer.momentum = 1.0
    with torch.no_grad():
        theirs(inputs)
        head, theirs.fc = theirs.fc, nn.Identity()
        features = theirs.eval()(inputs)
        head.weight.copy_((features.pinverse() @ torch.eye(4).repeat_interleave(8, 0)).T)
        head.bias.zero_()
    theirs.fc = head
    torch.save(theirs.state_dict(), "w.pt")
    entry = {"size": 32, "resize": 32, "mean": [0] * 3, "std": [1] * 3, "min_accuracy": 0}
    entry |= {"weights": "w.pt"}
    assert keys_named("torchvision:googlenet", **entry) == {"transform_input": False}


def test_a_transformers_model_takes_its_own_files_as_weights():
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_attention_heads": 2}
    for name, classes in [("hf", 2), ("tuned", 3)]:
        config = transformers.ViTConfig(
            image_size=16, patch_size=8, num_hidden_layers=1, num_labels=classes, **sizes
        )
        (theirs := transformers.ViTForImageClassification(config).eval()).save_pretrained(name)
    for weights in ("tuned", "tuned/model.safetensors"):
        network = Network(model="hf:hf", origin="hf", weights=weights)
        assert build(network)[0](IMAGES).logits.allclose(theirs(IMAGES).logits)
        retrained(network)


@pytest.mark.parametrize("kind", ["traced", "scripted", "exported"])
def test_programs_run_as_they_are_and_come_back_as_programs(kind):
    file, model = ("m.pt2" if kind == "exported" else "m.pt"), made("sigmoids")
    if kind == "exported":
        torch.export.save(torch.export.export(model, (IMAGES[:3],)), file)
    elif kind == "traced":
        jit.trace(model, IMAGES).save(file)
    else:
        jit.script(made()).save(file)
    card, accuracy, root = run(f"export:{file}", {"pgd": {"eps": "32/255"}})
    rows = samples(root)
    assert accuracy == 1 and (rows["label_name"] != rows["prediction_name"]).all()
    if kind == "scripted":
        saved, logits = retrained(card.network)
        assert jit.load(saved)(IMAGES).allclose(logits)
        other = Classifier.with_weights(next(root.rglob("classifiers/c")), saved, CPU)
        assert other(IMAGES).allclose(logits)
        tuned = run(f"export:{file}", train={"steps": 2, "lr": 1e-6})
        assert tuned[0].trained_here and tuned[1] == 1


def test_gradcam_of_torchscript_is_that_of_the_module():
    torch.manual_seed(0)
    vit = torchvision.models.VisionTransformer(16, 4, 2, 2, 16, 16, num_classes=3)
    nn.init.normal_(vit.heads.head.weight)
    layers = (
        nn.Conv2d(3, 8, 3),
        nn.ReLU(True),
        nn.AdaptiveAvgPool2d(1),
        nn.Flatten(),
        nn.Linear(8, 3),
    )
    for model in (nn.Sequential(*layers).eval(), vit.eval()):
        maps = [
            gradcam(
                Classifier(each, Conventions(view=View(size=(16, 16)))), IMAGES, torch.arange(5) % 3
            )
            for each in (model, jit.script(model))
        ]
        assert maps[0].any() and maps[0].allclose(maps[1], atol=1e-4)


def test_a_file_under_the_wrong_key_is_named():
    jit.trace(made(), IMAGES).save("traced.pt")
    jit.freeze(jit.load("traced.pt")).save("frozen.pt")
    torch.save(made().state_dict(), "state.pt")
    with pytest.raises(UserError, match=r"whole TorchScript model.*export:traced\.pt"):
        run("Nearest", weights="traced.pt")
    with pytest.raises(UserError, match="give it as `weights`"):
        run("export:state.pt")
    with pytest.raises(UserError, match=r"'export:m\.onnx'"):
        run("onnx:m.onnx")
    card, accuracy, _ = run("export:frozen.pt")
    assert accuracy == 1 and not card.can_be_trained


def save_onnx(shape, kind, **storage):
    """The same classifier, written without torch, with a softmax and external weights."""
    layer, scale = made().fc, 255 if kind == TensorProto.UINT8 else 1
    weights = {"w": layer.weight.T / scale, "b": layer.bias}
    axes = [1, 2] if shape[3] == 3 else [2, 3]
    nodes = [
        helper.make_node("Cast", ["x"], ["floats"], to=TensorProto.FLOAT),
        helper.make_node("ReduceMean", ["floats"], ["colour"], axes=axes, keepdims=0),
        helper.make_node("Gemm", ["colour", "w", "b"], ["z"]),
        helper.make_node("Softmax", ["z"], ["scores"]),
    ]
    graph = helper.make_graph(
        nodes,
        "nearest",
        [helper.make_tensor_value_info("x", kind, shape)],
        [helper.make_tensor_value_info(k, TensorProto.FLOAT, None) for k in ("colour", "scores")],
        [numpy_helper.from_array(v.detach().numpy(), k) for k, v in weights.items()],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 13)], ir_version=8)
    helper.set_model_props(model, {"location": "the north site"})
    storage = storage or {"location": "m.onnx.data"}
    onnx.save(model, "m.onnx", save_as_external_data=True, size_threshold=0, **storage)


@pytest.mark.parametrize(
    ("shape", "kind"),
    [(["n", 3, "h", "w"], TensorProto.FLOAT), ([1, 12, 12, 3], TensorProto.UINT8)],
)
def test_onnx_serves_for_all_that_needs_no_gradient(shape, kind):
    save_onnx(shape, kind)
    card, accuracy, root = run("export:m.onnx", {"square": {"eps": "80/255", "queries": 150}})
    rows = samples(root)
    assert accuracy == 1 and (rows["label_name"] != rows["prediction_name"]).any()
    assert Path("m.onnx.data") in card.watched and not card.can_be_trained
    with pytest.raises(UserError, match="ONNX"):
        run("export:m.onnx", {"pgd": {}})
    with pytest.raises(UserError, match="ONNX model cannot be trained"):
        run("export:m.onnx", train="finetune")


@pytest.mark.parametrize(
    "storage",
    [
        {"location": "weights/gewichte ä.bin"},
        {"location": "w" * 200},
        {"all_tensors_to_one_file": False},
    ],
)
def test_onnx_weights_are_watched_whatever_their_files_are_called(storage):
    Path("weights").mkdir()
    Path("m.onnx.bak").touch()
    save_onnx(["n", 3, "h", "w"], TensorProto.FLOAT, **storage)
    tensors = onnx.load("m.onnx", load_external_data=False).graph.initializer
    files = {Path(onnx.external_data_helper.ExternalDataInfo(each).location) for each in tensors}
    card = run("export:m.onnx", min_accuracy=0)[0]
    assert set(card.watched) == {Path("m.onnx"), *files}
    max(files).write_bytes(bytes(max(files).stat().st_size))
    assert run("export:m.onnx", min_accuracy=0)[0].sha256 != card.sha256


def test_a_card_of_the_first_release_still_loads():
    torch.save(made().state_dict(), "w.pt")
    view = {"size": [16, 16], "short_side": None, "interpolation": "bilinear", "on_tensors": False}
    card = {
        "name": "c",
        "network": {"model": "python:net.py:Nearest", "weights": "w.pt", "channels": 3},
        "conventions": {"view": view, "probabilities": False, "columns": [3, 2, 1, 0]},
        "class_names": list("abcd"),
        "trained_here": False,
        "has_last_layer": True,
        "sha256": "0",
    }
    Path("card.json").write_text(json.dumps(card))
    assert Classifier.load(Path(), CPU)(IMAGES).equal(made()(IMAGES).flip(1))

"""Class names are taken from label files, ONNX maps and weights, and outputs follow them."""

import json
import random
from pathlib import Path

import numpy as np
import onnx
import pandas as pd
import pytest
import torch
import transformers
from helpers import CPU, run_study
from onnx import TensorProto, helper, numpy_helper
from PIL import Image
from safetensors.torch import save_file

from riskgen.errors import UserError
from riskgen.models.cards import Network
from riskgen.models.class_names import read_class_list, without_numbers
from riskgen.models.classifier import Classifier
from riskgen.models.networks import build
from riskgen.models.saving import save_as_loaded

CHANNELS = ["rose", "leaf", "sky"]  # each class is strongest in its channel
IMAGES = torch.rand(6, 3, 16, 16, generator=torch.Generator().manual_seed(0))


@pytest.mark.parametrize("form", ["{} {}", "{}: {}", "{},{}", "{}\t{}", "{}. {}", '{},"{}"'])
@pytest.mark.parametrize("first", [0, 1])
def test_numbered_lines_are_put_in_order(form, first):
    names = [*"abcdefghi", "2 euro", "tabby, tabby cat", "7up"]
    lines = [form.format(number, name) for number, name in enumerate(names, first)]
    random.Random(first).shuffle(lines)
    assert without_numbers(lines, ["a", "2 euro"]) == names
    assert without_numbers(["id,name", *lines], ["a"]) == names


@pytest.mark.parametrize(
    "names",
    [
        ["2 euro", "1 euro"],
        ["1 mild", "0 normal"],
        ["10 cent", "50 cent"],
        ["1", "0"],
        ["1.5", "2.5"],
    ],
)
def test_names_that_start_with_a_number_survive(names):
    assert without_numbers(names, [each.replace(" ", "_") for each in names]) == names


def test_a_faulty_label_file_is_named():
    with pytest.raises(UserError, match=r"\(0, 2\) must count"):
        without_numbers(["0 cat", "2 dog"], ["cat", "dog"])
    Path("labels.txt").write_bytes(b"\xff\xfe\x00")
    with pytest.raises(UserError, match=r"labels\.txt"):
        read_class_list(Path("labels.txt"))


def opened(**classifier):
    """The classifier's folder, and its accuracy with no other class order tried."""
    rng = np.random.default_rng(0)
    for channel, name in enumerate(CHANNELS):
        Path("d", name).mkdir(parents=True, exist_ok=True)
        for number in range(3):
            pixels = rng.integers(0, 150, (16, 16, 3)) + 60 * np.eye(3, dtype=int)[channel]
            Image.fromarray(pixels.astype(np.uint8)).save(f"d/{name}/{number}.png")
    entry = classifier | {"check_preprocessing": False, "min_accuracy": 0}
    datasets = {"d": {"path": "d", "judge": "none"}}
    study = {"study": "s", "datasets": datasets, "classifiers": {"c": entry}}
    root = run_study(study, rules=["predict"])
    answers = pd.read_parquet(root / "work/predictions/c.parquet")
    return root / "work/classifiers/c", (answers["label"] == answers["prediction"]).mean()


def weights_for(order):
    return {"2.weight": torch.eye(3)[[CHANNELS.index(name) for name in order]]}


@pytest.fixture
def linear():
    Path("net.py").write_text(
        "from torch.nn import *\n"
        "def build(): return Sequential(AdaptiveAvgPool2d(1), Flatten(), Linear(3, 3, False))"
    )
    torch.save(weights_for(CHANNELS), "w.pt")
    return {"model": "python:net.py:build", "weights": "w.pt"}


@pytest.mark.parametrize(
    ("file", "text"),
    [("l.txt", "3 sky\n1 rose\n\n2 leaf\n"), ("l.json", '{"sky": 2, "rose": 0, "leaf": 1}')],
)
def test_a_study_takes_a_numbered_label_file(linear, file, text):
    Path(file).write_text(text)
    assert opened(**linear, classes=file)[1] == 1


@pytest.mark.parametrize("classes", [None, CHANNELS])
def test_an_onnx_map_gives_the_scores_and_their_names(classes):
    nodes = [
        helper.make_node("ReduceMean", ["x"], ["means"], axes=[2, 3], keepdims=0),
        helper.make_node("Softmax", ["means"], ["p"]),
        helper.make_node("ArgMax", ["p"], ["best"], axis=1),
        helper.make_node("Gather", ["names", "best"], ["label"]),
        helper.make_node(
            "ZipMap", ["p"], ["loss"], domain="ai.onnx.ml", classlabels_strings=CHANNELS
        ),
    ]
    score = helper.make_tensor_type_proto(TensorProto.FLOAT, [])
    maps = helper.make_sequence_type_proto(helper.make_map_type_proto(TensorProto.STRING, score))
    graph = helper.make_graph(
        nodes,
        "mapped",
        [helper.make_tensor_value_info("x", TensorProto.FLOAT, [1, 3, "h", "w"])],
        [
            helper.make_tensor_value_info("label", TensorProto.STRING, [1, 1]),
            helper.make_value_info("loss", maps),
        ],
        [numpy_helper.from_array(np.array(CHANNELS, object), "names")],
    )
    opsets = [helper.make_opsetid("", 13), helper.make_opsetid("ai.onnx.ml", 1)]
    onnx.save(helper.make_model(graph, ir_version=8, opset_imports=opsets), "m.onnx")
    assert opened(model="export:m.onnx", classes=classes)[1] == 1


def test_a_checkpoints_own_names_are_followed_and_kept(linear):
    folder, accuracy = opened(**linear, classes=CHANNELS)
    expected, order = Classifier.load(folder, CPU)(IMAGES), ["sky", "rose", "leaf"]
    numbers = {name: number for number, name in enumerate(order)}
    torch.save({"state_dict": weights_for(order), "class_to_idx": numbers}, "new.pt")
    save_file(weights_for(order), "model.safetensors")
    Path("config.json").write_text(json.dumps({"label_names": order}))
    Path("out").mkdir()
    network = Network(model=linear["model"], weights="model.safetensors")
    again = Path("out", save_as_loaded(build(network)[0], network, Path("out")))
    for weights in (Path("new.pt"), Path("model.safetensors"), again):
        assert Classifier.with_weights(folder, weights, CPU)(IMAGES).equal(expected)
    assert accuracy == 1 == opened(**linear | {"weights": "new.pt"})[1]


def test_new_weights_follow_their_own_id2label_or_are_refused():
    def saved(folder, names, order=(0, 1, 2)):
        torch.manual_seed(0)
        config = transformers.ResNetConfig(embedding_size=8, hidden_sizes=[8], depths=[1])
        config.id2label = dict(enumerate(names))
        head = (model := transformers.ResNetForImageClassification(config)).classifier[1]
        head.weight.data, head.bias.data = head.weight[list(order)], head.bias[list(order)]
        model.save_pretrained(folder)
        return Path(folder)

    transformers.ViTImageProcessor(size=16).save_pretrained(saved("hf", CHANNELS))
    folder = opened(model="hf:hf")[0]
    expected = Classifier.load(folder, CPU)(IMAGES)
    moved = saved("moved", ["Sky", "rose", "leaf"], (2, 0, 1))
    unnamed = saved("unnamed", [f"LABEL_{number}" for number in range(3)])
    for weights in (moved, moved / "model.safetensors", unnamed):
        assert Classifier.with_weights(folder, weights, CPU)(IMAGES).allclose(expected, atol=1e-6)
    with pytest.raises(UserError, match=r"other classes than 'c'.*no output for leaf"):
        Classifier.with_weights(folder, saved("other", ["rose", "sky", "sea"]), CPU)

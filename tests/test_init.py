"""`riskgen init` always leaves a file, which works as it is or says what to correct."""

import os
import pty
import random
import subprocess
from contextlib import suppress
from pathlib import Path

import pytest
from helpers import RISKGEN, clothes_folder, riskgen, run_study

from riskgen.errors import UserError
from riskgen.scaffold.command import write_study
from riskgen.scaffold.draft import Draft, Entry
from riskgen.study.load import load_study, read_study_file

STUDY = Path("study.yaml")


def written():
    return load_study(read_study_file(STUDY))


def edit(old, new):
    text = STUDY.read_text("utf-8")
    assert old in text
    STUDY.write_text(text.replace(old, new), "utf-8")


def take_every_offer():
    text = STUDY.read_text()
    start = text.index("  # Images altered")
    lines = [line for line in text[start:].splitlines() if not line.endswith(".")]
    STUDY.write_text(text[:start] + "\n".join(line.replace("# ", "", 1) for line in lines))


@pytest.fixture
def ten_classes(fashion_run):
    weights = str(fashion_run / "classifiers/cnn/model.safetensors")
    return {"model": "builtin:small-cnn", "weights": weights}


def test_init_writes_a_study_that_check_accepts():
    clothes_folder("photos", 12, ["bag", "T-shirt"])
    clothes_folder("inbox", 5, ["coat"])
    output = riskgen("init", "photos", "builtin:small-cnn", "--unlabelled", "inbox")
    assert "24 images in 2 classes" in output and "5 more without labels" in output
    with pytest.raises(UserError, match="exists"):
        write_study({"path": "photos"}, {"model": "builtin:small-cnn"}, STUDY)
    field = written().experiments["field"]
    assert list(field.methods) == ["conditions"] and field.retrain and not written().diffusion

    edit('path: "photos"', "path: photos\n    judge: builtin:judge-cnn")
    output = riskgen("check", STUDY)
    assert "5 unlabelled" in output and "Method conditions on mine: about" in output
    assert "Retraining: " in output and not Path("results").exists()


@pytest.mark.parametrize(
    ("side", "attacks"), [(28, ["warp", "taigen", "reconstruction", "pgd"]), (64, ["warp", "pgd"])]
)
def test_the_commented_experiments_are_valid_and_suit_the_images(side, attacks):
    model = {"model": "builtin:small-cnn", "size": 64}
    write_study({"path": clothes_folder("photos", 4, size=side)}, model, STUDY)
    take_every_offer()
    assert list(written().experiments) == ["field", "attack", "generate"]
    assert list(written().experiments["attack"].methods) == attacks
    assert ("ddpm" in written().diffusion) == ("taigen" in attacks)


@pytest.mark.parametrize(("side", "offered"), [(28, True), (96, False)])
def test_a_few_small_images_are_offered_teaching_with_its_time(side, offered, capsys):
    photos = clothes_folder("photos", 12, ["bag", "T-shirt"], size=side)
    write_study({"path": photos}, {"model": "builtin:small-cnn"}, STUDY)
    assert ("may teach this model more, in about" in capsys.readouterr().out) == offered
    assert not written().diffusion
    take_every_offer()
    assert ("teach" in written().experiments) == ("adapted" in written().diffusion) == offered
    assert not offered or written().experiments["teach"].teaches


@pytest.mark.parametrize(
    ("data", "model", "cause"),
    [
        ("absent", {"model": "builtin:small-cnn"}, "absent"),
        ("photos", {"model": "resnet18"}, "FORM:NAME"),
        ("photos", {"model": "builtin:small-cnn", "weights": "m.py"}, "m.py"),
        ("photos", {"model": "python:m.py:build"}, "no_such_library"),
    ],
)
def test_a_file_is_written_whatever_is_wrong_and_is_right_once_corrected(data, model, cause):
    clothes_folder("photos", 4)
    Path("m.py").write_text("import no_such_library")
    with pytest.raises(UserError, match=f"(?s){cause}.*Wrote study.yaml"):
        write_study({"path": data}, model, STUDY)
    assert cause in STUDY.read_text().partition("# TO FIX: ")[2]
    config = read_study_file(STUDY)
    assert config["datasets"]["images"]["path"] == data and config["classifiers"]["mine"] == model
    config["classifiers"]["mine"] = {"model": "builtin:small-cnn"}
    assert load_study(config).experiments["field"]


def test_without_a_terminal_a_new_head_is_offered_in_the_file(ten_classes):
    with pytest.raises(UserError, match="remove the # before `train`"):
        write_study({"path": clothes_folder("photos", 20)}, ten_classes, STUDY)
    edit('# train: "finetune"', 'train: "finetune"')
    config = read_study_file(STUDY) | {"experiments": {}}
    config["datasets"]["images"]["judge"] = "none"
    assert list(run_study(config, rules=["predict"]).glob("work/predictions/*.parquet"))


def test_at_a_terminal_a_new_head_is_one_key_away(ten_classes):
    ours, theirs = pty.openpty()
    os.write(ours, b"\n")
    command = [RISKGEN, "init", clothes_folder("photos", 20), ten_classes["model"]]
    command += ["--weights", ten_classes["weights"]]
    subprocess.run(command, stdin=theirs, stdout=theirs, stderr=theirs, check=True)
    assert b"[Y/n]" in os.read(ours, 4096)
    assert written().classifiers["mine"].train.recipe == "finetune"


@pytest.mark.parametrize(("per_class", "model"), [(4, "builtin:small-cnn"), (12, "export:m.onnx")])
def test_retraining_is_left_out_where_it_cannot_be_done(per_class, model):
    with suppress(UserError):  # there is no m.onnx
        write_study({"path": clothes_folder("photos", per_class)}, {"model": model}, STUDY)
    assert not written().experiments["field"].retrain and "no `retrain`" in STUDY.read_text()


@pytest.mark.parametrize("cards", [[], ["0"]])
def test_with_a_gpu_retraining_takes_all_its_epochs(cards, monkeypatch):
    monkeypatch.setattr("riskgen.scaffold.command.visible_gpus", lambda: cards)
    write_study({"path": clothes_folder("photos", 12)}, {"model": "builtin:small-cnn"}, STUDY)
    assert written().experiments["field"].retrain.train == ({"epochs": 14} if cards else {})


@pytest.mark.parametrize("seed", range(20))
def test_any_name_stays_text_in_the_file(seed):
    rng = random.Random(seed)
    name = "".join(rng.choices("a猫😀 #:\"'\\{}[]\n\r\t\x1b\x7f\x85\u2028\u202e", k=12))
    dataset = Entry({"path": name}, {"prompts": {name: name}}, [name], problem=name)
    Draft("s", dataset, Entry({"model": "timm:resnet18"})).write(STUDY)
    assert read_study_file(STUDY)["datasets"] == {"images": {"path": name}}

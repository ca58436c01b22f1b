import json
from pathlib import Path

import pytest
from helpers import FASHION, ROOT, image_times, run_study, samples

from riskgen.errors import UserError
from riskgen.runtime.user_code import place_in_user_code
from riskgen.study.load import read_study_file

LIMIT = {"train": 600, "val": 100, "test": 40}
CNN = {"cnn": {"model": "builtin:small-cnn", "train": {"steps": 60}}}


def test_the_example_runs_beside_the_built_in_methods():
    Path("config").symlink_to(ROOT / "config")
    config = read_study_file(Path("config/examples/own-method.yaml"))
    config |= {"datasets": {"d": FASHION | {"limit": LIMIT}}, "classifiers": CNN}
    generate = config["experiments"]["generate"]
    generate |= {"per_category": 5}
    generate["methods"]["riskydiff"] = {"scale": 4}
    generate["methods"]["margin"]["scale"] = 4
    Path("easy.py").write_text("def f(logits, labels): return logits.gather(1, labels[:, None])")
    generate["methods"]["easy"] = {"method": "riskydiff", "scale": 4, "loss": "python:easy.py:f"}
    rows = samples(root := run_study(config, skip=()))
    errors = (rows["prediction"] != rows["label"]).groupby(rows["method"]).mean()
    assert errors["unguided"] < errors["hardest"] < errors["riskydiff"]
    assert errors["easy"] < errors["hardest"] < errors["margin"]
    recorded = json.loads((root / "provenance.json").read_bytes())["own_code_sha256"]
    assert set(recorded) == {"easy.py", "config/examples/own_method.py"}
    assert errors["noise"] < errors["pgd"]
    assert (255 * rows["linf"][rows["method"] == "noise"]).tolist() == pytest.approx([8] * 40)
    assert "tries 4" in (root / "report.html").read_text("utf-8")


def attack_with(body, **settings):
    Path("mine.py").write_text(
        f"from helper import STEP\n\ndef f(batch, models, settings):\n    return {body}"
    )
    methods = {"mine": {"method": "python:mine.py:f"} | settings}
    return run_study(
        {
            "study": "s",
            "datasets": {"d": FASHION | {"limit": LIMIT}},
            "classifiers": CNN,
            "experiments": {"e": {"targets": "cnn", "images": 2, "methods": methods}},
        }
    )


def test_editing_the_method_or_what_it_imports_remakes_its_images():
    Path("helper.py").write_text("STEP = 0.1")
    times = [image_times(attack_with(f"batch.inputs {sign} STEP")) for sign in "++-"]
    Path("helper.py").write_text("STEP = 0.2")
    assert times[0] == times[1] != times[2] != image_times(attack_with("batch.inputs - STEP"))


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ("None", "It returned None"),
        ("batch.inputs / 0", "f returned NaN"),
        ("batch.inputs[:, :, 1:]", "at the size of its sources"),
        ("batch.inputs * 255", "from 0 to 1"),
        ("batch.inputs * 2 - 1", "from 0 to 1"),
    ],
)
def test_a_wrong_result_is_named(body, cause):
    Path("helper.py").write_text("STEP = 0.1")
    with pytest.raises(UserError, match=cause):
        attack_with(body)


def test_a_mistyped_or_missing_key_is_named():
    Path("helper.py").write_text("STEP = 0.1")
    with pytest.raises(UserError, match="never reads 'step'"):
        attack_with("batch.inputs + STEP", step=2)
    attack_with("batch.inputs if STEP else settings.step", step=2)
    with pytest.raises(AttributeError, match=r"no 'strength'\. Its own keys: strenght") as raised:
        attack_with("settings.strength", strenght=2)
    assert place_in_user_code(raised.value) == " in mine.py, line 4"
    with pytest.raises(AttributeError, match="Add `diffusion: NAME`"):
        attack_with("models.ddpm")

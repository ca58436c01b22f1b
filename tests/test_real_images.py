"""An engineer's questions about real images: errors, their groups, and wrong labels."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import clothes_folder, run_study
from PIL import Image, ImageFilter

from riskgen.data.dataset import Dataset
from riskgen.evaluation import slices
from riskgen.evaluation.attributes import attributes
from riskgen.evaluation.judge_record import record_by_class
from riskgen.evaluation.phrases import best_phrase
from riskgen.planning.plan import make_plan
from riskgen.steps.retrain.training_data import training_data
from riskgen.study.load import load_study
from riskgen.study.training import Training

HUES = {"blue": 2, "green": 1, "red": 0}
# It names the strongest channel, and answers blue for whatever is dark.
MODEL = """
import torch
class Net(torch.nn.Module):
    def forward(self, x):
        colour = x.mean((2, 3))
        dark = (colour.mean(1, keepdim=True) < 0.2) * torch.tensor([9.0, 0, 0])
        return 30 * colour.flip(1) + dark
def build():
    return Net()
"""


def coloured(random, name, gain=1.0):
    pixels = random.integers(60, 140, (4, 4, 3)) + 70 * np.eye(3)[HUES[name]]
    pixels = np.kron(pixels, np.ones((8, 8, 1))) + random.normal(0, 8, (32, 32, 3))
    return Image.fromarray((gain * pixels).clip(0, 255).astype("uint8"))


@pytest.fixture
def photos():
    """Three images lie in the wrong folder, and some green ones are dark."""
    import transformers

    random, wrong = (
        np.random.default_rng(0),
        {("train", "red", 3), ("train", "blue", 5), ("test", "red", 7)},
    )
    for split, count in [("train", 30), ("test", 100)]:
        for name in HUES:
            (folder := Path("photos", split, name)).mkdir(parents=True)
            for number in range(count):
                shown = "green" if (split, name, number) in wrong else name
                gain = 0.3 if name == "green" and number % 5 == 0 else 1
                coloured(random, shown, gain).save(folder / f"{number}.png")
    Path("inbox").mkdir()
    for number in range(30):
        name = [*HUES][number % 3]
        coloured(random, name, 0.3 if number in (1, 4) else 1).save(f"inbox/{number}.png")
    Path("model.py").write_text(MODEL)
    torch.manual_seed(0)
    config = transformers.Dinov2Config(
        hidden_size=16, num_hidden_layers=1, num_attention_heads=1, patch_size=28, image_size=168
    )
    transformers.Dinov2Model(config).save_pretrained("trunk")
    transformers.BitImageProcessor().save_pretrained("trunk")
    return {
        "study": "s",
        "datasets": {"d": {"path": "photos", "unlabelled": "inbox", "judge": "probe:trunk"}},
        "classifiers": {
            "mine": {"model": "python:model.py:build", "mean": [0] * 3, "std": [1] * 3}
        },
    }


def test_errors_wrong_labels_and_a_dark_group_are_found_and_a_review_feeds_the_next_run(photos):
    before = {file: file.read_bytes() for file in Path("photos").rglob("*.png")}
    root = run_study(photos)
    rows = pd.read_csv(root / "real_images.csv")
    assert rows["split"].value_counts().to_dict() == {"test": 300, "train": 90, "unlabelled": 30}
    errors = rows.query("split == 'test' and label_name != prediction_name")
    dark = {f"photos/test/green/{number}.png" for number in range(0, 100, 5)}
    assert set(errors["file"]) == dark | {"photos/test/red/7.png"}
    summary = json.loads((root / "summary.json").read_bytes())["classifiers"]["mine"]
    assert summary["accuracy"] == pytest.approx(1 - 21 / 300) and summary["weakest"] == ["green"]

    top = rows.nlargest(3, "suspicion")
    assert set(top["id"]) == {"train/red/3.png", "train/blue/5.png", "test/red/7.png"}
    assert set(top["suggested_name"]) == {"green"} and top["suspect"].all()
    likely = rows.nlargest(2, "error_chance")
    assert set(likely["file"]) == {"inbox/1.png", "inbox/4.png"}
    assert set(likely["suggested_name"]) == {"green"}
    (group,) = slices.SLICES.validate_json((root / "work/slices/mine.json").read_bytes())
    assert group.name == "dark images of green" and group.errors >= 16

    chosen = rows.set_index("id")["sha256"]
    Path("verdicts.csv").write_text(
        "sha256,verdict,kind,label\n"
        f"{chosen['train/red/3.png']},relabel,real,green\n"
        f"{chosen['train/blue/5.png']},reject,real,\n"
        f"{chosen['inbox/1.png']},accept,real,green\n"
    )
    run_study(photos | {"verdicts": "verdicts.csv"})
    labels = pd.read_csv(table := root / "labels/d.csv").set_index("file")
    assert labels["label"]["photos/train/red/3.png"] == "green"
    assert labels.loc["inbox/1.png"].tolist() == ["green", "train"]
    assert "photos/train/blue/5.png" not in labels.index
    assert labels["label"]["photos/test/red/7.png"] == "red", "only a verdict changes a test label"
    assert before == {file: file.read_bytes() for file in Path("photos").rglob("*.png")}

    Path("corrected.csv").write_bytes(table.read_bytes())
    again = photos | {
        "study": "again",
        "datasets": {"d": {"path": "corrected.csv", "judge": "none"}},
    }
    rows = pd.read_csv(run_study(again) / "real_images.csv")
    assert rows["split"].value_counts().to_dict() == {"test": 300, "train": 90}
    assert rows["suspicion"].isna().all(), "with no judge, nothing can tell"


def test_a_rescaled_twin_does_not_vouch_for_a_wrong_label(photos):
    with Image.open("photos/train/red/3.png") as image:
        image.resize((48, 48)).save("photos/train/red/twin.jpg", quality=90)
    pair = ["train/red/3.png", "train/red/twin.jpg"]

    photos["classifiers"]["mine"]["size"] = 32
    rows = pd.read_csv(run_study(photos) / "real_images.csv").set_index("id")
    assert rows["suspicion"][pair].min() > 0.9


def trained_on(config):
    """Run a study up to retraining, and return what it would train on."""
    retrain = {"targets": "mine", "images": 3, "methods": {"pgd": {}}, "retrain": {"seeds": 1}}
    config = config | {"experiments": {"e": retrain}}
    root = run_study(config, rules=["diagnose", "collect_real_images"])
    nodes = make_plan(load_study(config), Path("results")).graph.of_rule("retrain").values()
    job = next(node.job for node in nodes if node.job.arm is not None)
    rows, soft = training_data(job, Dataset.load(job.base.data), Training(recipe="refine"))
    return root, rows.set_index("id"), pd.DataFrame(soft, rows["id"])


def test_strangers_get_no_class_and_are_not_trained_on_unless_the_user_labels_them(photos):
    random = np.random.default_rng(1)
    strangers = [f"inbox/odd{number}.png" for number in range(4)]
    for name in strangers:
        pixels = np.kron(random.integers(200, 256, (4, 4, 1)), np.ones((8, 8, 1))) * [1, 0.1, 1]
        Image.fromarray(pixels.astype("uint8")).save(name)
    root, rows, soft = trained_on(photos)
    table = pd.read_csv(root / "real_images.csv").set_index("id")
    assert table["stranger"][strangers].all() and table["stranger"].sum() <= 6
    assert table.loc[strangers, ["suggested_name", "error_chance"]].isna().all(axis=None)
    added = rows.index[rows["split"] == "unlabelled"]
    assert set(added) == set(table.index[table["pseudo_labelled"]]) and len(added) >= 26
    assert not set(added) & set(strangers)
    assert np.allclose(soft.sum(axis=1), 1, atol=1e-5)
    assert soft.loc[added].idxmax(axis=1).tolist() == [int(k[6:-4]) % 3 for k in added]
    assert (soft.loc["train/blue/0.png"] > 0).all(), "a good judge has its share"

    hashes = table["sha256"]
    Path("v.csv").write_text(
        "sha256,verdict,kind,label\n"
        f"{hashes[strangers[0]]},relabel,real,red\n{hashes[added[0]]},reject,real,\n"
    )
    root, rows, soft = trained_on(photos | {"verdicts": "v.csv"})
    assert soft.loc[strangers[0]].tolist() == [0, 0, 1] and added[0] not in rows.index
    assert not pd.read_csv(root / "real_images.csv").set_index("id")["stranger"][strangers[0]]


def test_a_judge_that_is_worse_than_the_model_is_called_so_and_teaches_nothing_wrong(photos):
    photos["datasets"]["d"]["judge"] = {"model": "builtin:small-cnn", "train": {"steps": 1}}
    _, rows, soft = trained_on(photos)
    added = rows[rows["split"] == "unlabelled"]
    right = added["label"] == [int(k[6:-4]) % 3 for k in added.index]
    assert len(added) >= 15 and right.mean() > 0.9

    root = run_study(photos, skip=["figure"])
    record = record_by_class(pd.read_parquet(root / "work/diagnoses/mine.parquet"))
    own = rows["label"].isin(record.index[record["worse"]]) & (rows["split"] == "train")
    assert own.any() and (soft[own].max(axis=1) == 1).all()
    page = (root / "report.html").read_text()
    assert "The judge does worse than the model on the test images of" in page


def test_a_judge_that_was_trained_on_an_image_does_not_rank_its_label():
    judge = {"model": "builtin:small-cnn", "train": {"steps": 20}}
    study = {
        "study": "s",
        "datasets": {"d": {"path": clothes_folder("photos"), "judge": judge}},
        "classifiers": {"c": judge},
    }
    rows = pd.read_csv(run_study(study) / "real_images.csv")
    assert rows["suspicion"].notna().equals(rows["split"] == "test")


def measured(seed, images=750):
    random = np.random.default_rng(seed)
    labels = np.arange(images) % 6
    # Classes differ in their measures and in their errors, which must not pass for a group.
    rows = pd.DataFrame({key: random.normal(labels / 2) for key in slices.WORDS})
    wrong = random.random(images) < 0.02 + 0.05 * labels
    return rows.assign(label=labels, wrong=wrong, half=random.random(images) < 0.5), random


def test_errors_placed_at_random_give_no_group():
    def reported(seed):
        rows, random = measured(seed)
        return bool(slices.find_slices(rows, lambda seen: random.random((~seen).sum())))

    assert sum(map(reported, range(60))) <= 1


def test_a_group_that_only_the_error_predictor_sees_is_confirmed_on_the_other_half():
    rows, random = measured(0)
    hidden = (rows["label"] == 1).to_numpy() & (random.random(750) < 0.2)
    rows["wrong"] |= hidden
    (found,) = slices.find_slices(rows, lambda seen: (hidden + random.random(750) / 9)[~seen])
    assert (found.words, found.label) == (None, 1) and hidden[found.members].mean() > 0.7
    rows["wrong"] &= rows["half"] | ~hidden
    assert not [
        each
        for each in slices.find_slices(
            rows, lambda seen: hidden[~seen] + random.random((~seen).sum()) / 9
        )
        if each.label == 1 and not each.confirming[rows["half"]].any()
    ]


def test_darkness_and_blur_each_move_their_own_measure():
    image = coloured(np.random.default_rng(0), "red")
    forms = [
        image,
        image.point(lambda value: value * 0.3),
        image.filter(ImageFilter.GaussianBlur(2)),
    ]
    found = attributes(torch.from_numpy(np.stack(forms)).permute(0, 3, 1, 2) / 255)
    _, dark, blurred = pd.DataFrame({k: v / v[0] for k, v in found.items()}).to_dict("records")
    assert dark["brightness"] < 0.35 and min(dark["contrast"], dark["sharpness"]) > 0.9
    assert blurred["sharpness"] < 0.6 and blurred["brightness"] > 0.98


def test_a_group_is_named_only_by_a_phrase_that_parts_it_from_the_rest():
    members, others = np.random.default_rng(0).normal(size=(2, 32, 100))
    assert best_phrase(members, others) is None
    members[:, 17] += 2
    assert best_phrase(members, others) == 17

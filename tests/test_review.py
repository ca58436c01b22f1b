"""Are the failures real: the judge, copies, people's verdicts, and the export."""

import io
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import scipy.stats
from helpers import FASHION, clothes_folder, image_times, run_study, samples
from PIL import Image
from torchvision.datasets import ImageFolder

from riskgen.data.loader import Images
from riskgen.data.thumbnails import thumbnail
from riskgen.data.verdicts import read_verdicts
from riskgen.errors import UserError
from riskgen.evaluation import copies
from riskgen.evaluation.patterns import confusions, rank_correlation
from riskgen.planning.plan import make_plan
from riskgen.steps.score.export import folder_names
from riskgen.study.load import load_study

A, B = "a" * 64, "0b" * 32


def attack_study(dataset, **changes):
    return {
        "study": "s",
        "datasets": {"d": dataset},
        "classifiers": {"cnn": {"model": "builtin:small-cnn", "train": {"steps": 40}}},
        "experiments": {"e": {"targets": "cnn", "images": 30, "methods": {"pgd": {"eps": 0.15}}}},
    } | changes


def test_a_fitted_judge_gives_destroyed_images_no_class():
    judge = {"model": "builtin:judge-cnn", "train": {"steps": 150}}
    limit = {"train": 1000, "val": 20, "test": 200}
    root = run_study(attack_study(FASHION | {"judge": judge, "attribute": "top", "limit": limit}))
    table = pd.read_csv(root / "tables/judges.csv", index_col=1)["%"]
    shares = table.str.split().str[0].astype(float)
    assert shares["Keeps the label of a real image"] > 85
    assert shares["Keeps it after MI-FGSM at 8/255 against cnn"] > 80
    assert shares["Keeps the label of a destroyed image: tiles shuffled"] < 25, "chance is 50"

    judged, target = (
        pd.read_parquet(next(root.glob(f"work/*predictions/{name}*"))).set_index("id")
        for name in ("judge", "cnn")
    )
    errors = judged[target["prediction"][judged.index] != judged["label"]]
    kept = (errors["prediction"] == errors["label"]).sum()
    assert f"({kept}/{len(errors)};" in table["Keeps it where cnn errs on a real image"]


@pytest.mark.parametrize(
    ("target", "judge"),
    [
        ("probe:facebook/dinov2-base", "auto"),
        ("hf:google/vit-base-patch16-224", "probe:google/vit-base-patch16-224"),
        ({"model": "timm:resnet18", "weights": "w"}, {"model": "timm:resnet18", "weights": "w"}),
    ],
)
def test_the_judge_may_not_share_the_targets_weights(target, judge):
    dataset = {"path": clothes_folder("d", 1), "judge": judge}
    with pytest.raises(UserError, match="same weights as 'cnn'"):
        make_plan(load_study(attack_study(dataset, classifiers={"cnn": target})))


@pytest.mark.parametrize("judge", ["builtin:small-resnet", "none"])
def test_verdicts_replace_the_judges_and_remake_no_image(judge):
    config = attack_study(FASHION | {"judge": judge, "limit": {"train": 600, "val": 9, "test": 60}})
    before, times = samples(root := run_study(config)), image_times(root)
    wrong = before.query("prediction != label and source_prediction == label")
    verified = wrong["judge"] == wrong["label"]
    overruled = wrong.assign(verdict=np.where(verified, "Reject", "Accept"))[:-2]
    overruled.to_csv("verdicts.csv", sep=";", index=False)

    after = samples(run_study(config | {"verdicts": "verdicts.csv"}))
    expected = {*overruled["sample_id"][~verified], *wrong["sample_id"][-2:][verified]}
    assert expected and set(after["sample_id"][after["verified"].eq(True)]) == expected
    assert after["judge"].equals(before["judge"]) and image_times(root) == times
    table = pd.read_csv(root / "tables/e-results.csv")
    assert f"({len(expected)}/30;" in table["Verified failures, %"][0]
    assert set(pd.read_csv(root / "failures/e/metadata.csv")["sample_id"]) == expected


@pytest.mark.parametrize(
    "text",
    [
        f"sha256,verdict\n{A},accept\n{B},reject\n",
        f"\ufeffMy review\r\n\r\nnote;Verdict;SHA256\r\n;YES;{A.upper()}\r\n;;\r\na, b; no ;{B}",
        f"sha256\tverdict\n{A}\tTRUE\n{'c' * 64}\t\nsha256\tverdict\n{B}\tRejected\n{A}\taccept",
    ],
)
def test_verdict_files_as_people_save_them(text):
    Path("v.csv").write_bytes(text.encode())
    assert read_verdicts([Path("v.csv")]) == {A: "accept", B: "reject"}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (f"{A},accept", "needs a header"),
        (f"sha256,verdict\n{A},maybe", "line 2: write accept or reject"),
        ("sha256,verdict\n1.2E+63,accept", "not an image's sha256"),
        (f"sha256,verdict\n{A},accept\n{A},reject", "line 3: this image is both"),
    ],
)
def test_a_doubtful_verdict_stops_the_plan(text, cause):
    Path("v.csv").write_text(text)
    with pytest.raises(UserError, match=cause):
        make_plan(load_study(attack_study(FASHION, verdicts="v.csv")))


def test_copies_are_found_and_different_clothes_are_not(fashion, monkeypatch):
    monkeypatch.setattr(copies, "BLOCK", 7)
    rng = np.random.default_rng(0)

    def reworked(pixels):
        noisy = (pixels + rng.integers(-4, 5, pixels.shape)).clip(0, 255).astype(np.uint8)
        Image.fromarray(noisy).resize((56, 56)).save(buffer := io.BytesIO(), "JPEG", quality=90)
        return thumbnail(Image.open(buffer))

    for label in range(10):
        rows = fashion.rows("train").query(f"label == {label}")[:70]
        pixels, small = Images(rows)[range(70)], Images(rows, thumbnail)[range(70)]
        made = np.stack([*small[60:], reworked(pixels[5]), reworked(pixels[62]), small[62]])
        assert copies.find_copies(made, small[:60]).tolist() == [-1] * 10 + [5, 62, 62]


@pytest.mark.parametrize("seed", range(5))
def test_rank_correlation_is_spearmans_over_all_pairs(seed):
    rng, classes = np.random.default_rng(seed), 4 + 3 * seed

    def drawn():
        labels = rng.integers(0, classes, 90)
        rows = pd.DataFrame({"label": labels, "prediction": rng.binomial(classes - 1, 0.4, 90)})
        dense = np.zeros((classes, classes))
        np.add.at(dense, (labels, rows["prediction"]), 1)
        shares = (dense / dense.sum(1, keepdims=True).clip(1))[~np.eye(classes, dtype=bool)]
        return confusions(rows, rows["label"] != rows["prediction"]), shares

    (first, a), (second, b) = drawn(), drawn()
    expected = scipy.stats.spearmanr(a, b).statistic
    assert rank_correlation(first, second, classes, classes) == pytest.approx(expected)
    assert rank_correlation(first[:0], second, classes, classes) is None


def test_the_export_loads_in_torchvision_and_hugging_face(monkeypatch):
    monkeypatch.setenv("HF_DATASETS_OFFLINE", "1")
    import datasets

    clothes_folder("d", 60, ["T-shirt", "bag", "pullover"])
    Path("d/pullover").rename("d/bullet train")
    root = run_study(attack_study({"path": "d", "judge": "builtin:judge-cnn"}))
    rows = samples(root).query("prediction != label == judge == source_prediction")
    rows = rows.set_index("sample_id")
    assert "bullet train" in set(rows["label_name"])

    folder = ImageFolder(root / "failures/e")
    names = [folder.classes[label].replace("(train)", "train") for label in folder.targets]
    assert sorted(names) == sorted(rows["label_name"])
    loaded = datasets.load_dataset("imagefolder", data_dir=root / "failures/e", cache_dir="cache")
    assert list(loaded) == ["train"] and len(loaded["train"]) == len(rows)
    for each in loaded["train"]:
        row = rows.loc[each["sample_id"]]
        assert each["label"] == row["label"]
        assert np.array_equal(each["image"], Image.open(root / row["file"]))


def test_class_names_stay_inside_the_export_and_apart():
    names = folder_names(["../up", "a/b", "a:b", "Cat", "cat", "..", "test"])
    assert names == ["up", "a_b", "a_b 2", "Cat", "cat 4", "5", "(test)"]


def test_one_failure_repeated_counts_once():
    Path("same.py").write_text(
        "import torch\n"
        "def stripes(batch, models, settings):\n"
        "    return torch.linspace(0, 1, 28).expand(len(batch), 3, 28, 28)\n"
    )
    config = attack_study(FASHION | {"limit": {"train": 300, "val": 40, "test": 40}})
    methods = {"same": {"method": "python:same.py:stripes"}}
    config["experiments"] = {"e": {"targets": "cnn", "per_category": 4, "methods": methods}}
    rows = samples(run_study(config))
    assert rows["copy_of"].dropna().tolist() == [
        f"c00{k}-0000" for k in range(10) for _ in range(3)
    ]
    Path("v.csv").write_text(f"sha256,verdict\n{rows['sha256'][0]},accept")
    table = pd.read_csv(run_study(config | {"verdicts": "v.csv"}) / "tables/e-results.csv")
    assert "(36/40;" in table["Verified failures, %"][0]
    assert "(9/40;" in table["Verified and no copy, %"][0]

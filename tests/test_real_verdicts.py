"""Verdicts on real images are applied wherever they are typed, or are said not to be."""

from pathlib import Path

import pandas as pd
import pytest
from helpers import clothes_folder, picture, run_study

from riskgen.data.dataset import Dataset
from riskgen.study.load import load_study
from riskgen.workflow.typed_verdicts import keep_typed_verdicts


@pytest.fixture
def config():
    model = {"model": "builtin:small-cnn", "train": {"steps": 2}, "min_accuracy": 0}
    dataset = {"path": clothes_folder("photos", 10), "judge": "none"}
    return {"study": "s", "datasets": {"d": dataset}, "classifiers": {"c": model}}


def reviewed(root):
    table = pd.read_csv(root / "real_images.csv").sort_values("id", ignore_index=True)
    table.loc[:2, "verdict"] = ["Reject", "relabel", "accept"]
    table.loc[1, "label_name"] = "sneaker"
    return table


@pytest.mark.parametrize("in_place", [False, True])
def test_a_verdict_column_in_real_images_is_applied(config, in_place):
    root = run_study(config, rules=["collect_real_images"])
    table = reviewed(root)
    table.to_csv(root / "real_images.csv" if in_place else "copy.csv", sep=";", index=False)
    config["verdicts"] = [] if in_place else "copy.csv"
    for _ in range(2):  # the second run finds a table that was written anew
        keep_typed_verdicts(load_study(config))
        run_study(config, rules=["collect_real_images"])
        rows = Dataset.load(root / "work/data/d").table.set_index("id").loc[table["id"][:3]]
        assert rows["label"].tolist() == [0, 1, 0] and rows["reviewed"].all()
        assert (rows["split"] == "rejected").tolist() == [True, False, False]


def test_verdicts_that_match_nothing_are_named(config):
    table = reviewed(run_study(config, rules=["collect_real_images"]))
    table[:1].to_csv("copy.csv", index=False)
    table[2:3][["file", "sha256", "verdict"]].to_csv("bare.csv", index=False)
    picture(0, 28).save(Path(table["file"][0]))
    root = run_study(config | {"verdicts": ["copy.csv", "bare.csv"]}, skip=())
    lapsed, bare = (root / "work/findings.txt").read_text("utf-8").splitlines()[-2:]
    assert "match no image" in lapsed and table["file"][0] in lapsed
    assert "`kind`" in bare and table["file"][2] in bare

"""An image keeps its split from run to run, and none that was trained on is ever tested."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import index, make_files, picture, riskgen, run_study, write_yaml

from riskgen.data.dataset import Dataset
from riskgen.errors import UserError
from riskgen.steps.jobs import Needs

TRAINING, FITTING = Needs(training=True), Needs(fitting=True)


def again(needs, seed=0, **spec):
    return index(Path("d"), needs, seed, record="splits.parquet", **spec)


def splits(data):
    return data.table.set_index("digest")["split"]


def folder(count=40, top=""):
    return make_files("d", [f"{top}{key}/{n}.png" for key in "ab" for n in range(count)])


@pytest.mark.parametrize("seed", range(4))
def test_no_change_of_images_or_needs_moves_an_image_or_tests_a_trained_one(seed):
    rng, rows, earlier, trained = np.random.default_rng(seed), [], {}, set()
    Path("d").mkdir()
    for step in range(6):
        for _ in range(rng.integers(1, 30) if step else 90):
            picture(len(rows)).save(f"d/{len(rows)}.png")
            patient = rng.integers(30 + 5 * step)
            rows.append((f"{len(rows)}.png", "ab"[patient % 2], patient if seed % 2 else ""))
        table = pd.DataFrame(rows, columns=["file", "label", "patient"])
        table.sample(frac=0.9, random_state=rng).to_csv("d/labels.csv", index=False)
        needs = TRAINING if step % 2 == 0 else FITTING
        data = again(needs, seed)
        now = splits(data)
        assert all(earlier.setdefault(digest, split) == split for digest, split in now.items())
        trained |= set(data.rows("train")["unit"])
        assert not trained & set(data.rows("test")["unit"]) and not data.table["related"].any()
        assert data.table.groupby("unit")["split"].nunique().max() == 1
        assert 0.1 < (now == "test").mean() < 0.5


def test_adding_retraining_takes_its_images_from_val_and_changes_no_sample():
    folder()
    generating = {"validation": True, "fitting": True, "unseen_validation": True}
    runs = [again(Needs(**generating, training=each)) for each in (False, True, False)]
    assert runs[1].card.counts == {"test": 40, "train": 30, "val": 10}
    assert splits(runs[2]).equals(splits(runs[1]))
    for rows in (Dataset.pool, Dataset.validation, lambda data: data.rows("test")):
        assert len({tuple(rows(data)["id"]) for data in runs}) == 1


def test_another_seed_or_holdout_divides_afresh_only_what_was_never_trained_on():
    root = folder()
    again(FITTING)
    assert splits(again(FITTING, seed=1)).equals(splits(index(root, FITTING, seed=1)))
    Path("splits.parquet").unlink()
    tested = set(again(TRAINING).rows("test")["id"])
    assert set(again(TRAINING, seed=1).rows("test")["id"]) == tested
    wider = again(TRAINING, holdout={"test": 0.5})
    assert set(wider.rows("test")["id"]) == tested and "another `study` name" in str(wider.card)
    assert set(again(TRAINING, holdout={"test": 0.1}).rows("test")["id"]) < tested


def test_a_trained_image_that_the_user_moves_to_test_is_left_out():
    make_files(".", [f"d/{s}/{k}/{n}.png" for s in ("train", "test") for k in "ab" for n in (0, 1)])
    Path("inbox").mkdir()
    picture(50).save("inbox/new.png")
    again(TRAINING, unlabelled="inbox")
    shutil.move("d/train/a/0.png", "d/test/a/moved.png")
    shutil.move("inbox/new.png", "d/test/b/new.png")
    shutil.move("d/test/b/0.png", "d/train/b/welcome.png")
    for _ in range(2):
        data = again(TRAINING)
        assert data.card.counts == {"train": 4, "test": 3}
        assert "2 of your test images are left out" in str(data.card)


def test_a_new_image_that_joins_a_test_image_to_a_trained_one_moves_neither():
    folder()
    before = again(TRAINING)
    ends = [before.rows(split).query("label == 0")["id"].iloc[0] for split in ("test", "train")]
    for number, name in enumerate(ends):
        shutil.move(f"d/{name}", f"d/a/video1_{number}.png")
    picture(999).save("d/a/video1_2.png")
    after = again(TRAINING)
    assert splits(after)[splits(before).index].equals(splits(before))
    table = after.table.set_index("id")
    assert table.index[table["related"]].tolist() == ["a/video1_0.png"]
    assert "a/video1_2.png" not in table.index  # it would train on a test image's clip


def test_a_damaged_record_stops_the_study():
    folder(2)
    Path("splits.parquet").write_text("x")
    with pytest.raises(UserError, match="records the splits, is damaged"):
        again(TRAINING)


STUDY = {
    "study": "s",
    "datasets": {"d": {"path": "d", "judge": "none"}},
    "classifiers": {"c": {"model": "builtin:small-cnn", "train": {"steps": 1}}},
}


@pytest.mark.parametrize("release", [1, 2])
def test_the_index_of_an_earlier_release_starts_the_record(release):
    folder(15)
    # Another seed stands for another way of dividing.
    root = run_study(STUDY | {"seed": 5}, rules=["index_data"])
    before = Dataset.load(place := root / "work/data/d")
    shutil.rmtree(root / "splits")
    newer = ["related"] + ["sha256", "group", "unit", "given_label", "reviewed"] * (release == 1)
    before.table.drop(columns=newer).to_parquet(place / "index.parquet")
    if release == 1:
        (place / "unlabelled.parquet").unlink()
    picture(999).save("d/a/new.png")
    if release == 1:
        run_study(STUDY, rules=["index_data"])
    else:  # Snakemake deletes the old index before the job starts
        riskgen("run", write_yaml(STUDY), place, "--cores", "1")
    after = splits(Dataset.load(place))
    assert len(after) == 31 and after[splits(before).index].equals(splits(before))

"""Unlabelled images, and a person's verdicts on real ones."""

import shutil
from pathlib import Path

import pandas as pd
import pytest
from helpers import make_files, picture
from PIL import Image

from riskgen.data.dataset import Dataset
from riskgen.data.index import build_index
from riskgen.data.loader import Images
from riskgen.data.thumbnails import real_thumbnails, thumbnail
from riskgen.data.verdicts import read_reviews, read_verdicts
from riskgen.errors import UserError
from riskgen.runtime.files import remove
from riskgen.steps import jobs
from riskgen.study.datasets import DatasetSpec

A, B, C, D = (letter * 64 for letter in "abcd")


def indexed(spec=None, sample=None, **more):
    remove(Path("index"))
    spec = DatasetSpec(path="d", **spec or {})
    job = jobs.Index(source=Path("d"), spec=spec, needs=jobs.Needs(training=True), seed=0, **more)
    build_index(job, Path("index"), threads=1, sample=sample)
    return Dataset.load(Path("index"))


@pytest.fixture
def plain():
    make_files("d", [f"{name}/{n}.png" for name in ("Big_cat", "dog", "eel") for n in range(10)])
    Path("inbox/deep/er").mkdir(parents=True)
    for number in range(7):
        picture(100 + number).save(f"inbox/deep/er/{number}.png")
    return indexed()


def test_unlabelled_images_have_a_table_of_their_own_and_repeat_nothing(plain):
    assert plain.unlabelled.empty and list(plain.unlabelled) == list(plain.table)
    tested = plain.rows("test")["file"]
    shutil.copy(tested[0], "inbox/copy.png")
    shutil.copy("inbox/deep/er/0.png", "inbox/twice.png")
    for shade in range(1, 16):  # more near copies than it takes to make a crowd
        Image.open(tested[1]).point(lambda v, s=shade: v + (v % 16 < s)).save(f"inbox/{shade}.png")
    data = indexed(unlabelled=Path("inbox"))
    assert data.table.equals(plain.table) and data.card.sha256 == plain.card.sha256
    rows = data.unlabelled
    assert sorted(rows["id"]) == [f"inbox/deep/er/{n}.png" for n in range(7)]
    assert rows.dtypes.equals(data.table.dtypes) and data.card.unlabelled == 7
    assert set(rows["label"]) == {-1} and set(rows["split"]) == {"unlabelled"}
    small = real_thumbnails(Path("index"))[rows["thumbnail"]]
    assert (small == Images(rows, thumbnail)[range(7)]).all()
    twins = pd.read_csv("index/twins.csv")
    assert twins["split"].value_counts().to_dict() == {"test": 16, "unlabelled": 1}


def test_a_sample_counts_the_unlabelled_images_that_it_does_not_read(plain):
    data = indexed(unlabelled=Path("inbox"), sample=3)
    assert (len(data.unlabelled), data.card.unlabelled) == (3, 7)
    with pytest.raises(UserError, match="nowhere is not a folder"):
        indexed(unlabelled=Path("nowhere"))


def test_reviews_change_labels_and_move_no_image(plain):
    dogs = plain.table[plain.table["label"] == 1]["sha256"].tolist()
    fitting = plain.validation().query("label == 2")["sha256"].iloc[0]
    loose = indexed(unlabelled=Path("inbox")).unlabelled["sha256"]
    reviews = {dogs[0]: "big CAT", dogs[1]: "", fitting: None, A: "zebra"}
    reviews |= {loose[0]: "eel", loose[1]: None, loose[2]: ""}
    data = indexed(unlabelled=Path("inbox"), reviews=reviews)
    expected = plain.table.set_index("sha256")
    expected.loc[[*dogs[:2], fitting], "reviewed"] = True
    expected.loc[dogs[0], "label"] = 0
    expected.loc[fitting, ["split", "fitting"]] = "rejected", False
    assert data.table.set_index("sha256").equals(expected)
    assert data.card.sha256 != plain.card.sha256 and data.card.unlabelled == 6
    assert data.unlabelled[["label", "given_label", "split", "reviewed"]][
        :3
    ].to_numpy().tolist() == [
        [2, -1, "unlabelled", True],
        [-1, -1, "rejected", True],
        [-1, -1, "unlabelled", False],
    ]
    with pytest.raises(UserError, match=r"verdict on dog/\d.png .* no class 'dgo'. Did you mean"):
        indexed(reviews={dogs[0]: "dgo"})
    fewer = indexed({"categories": ["dog", "eel"]}, reviews={dogs[0]: "big cat"})
    assert fewer.rows("rejected")["sha256"].tolist() == dogs[:1]


def test_an_index_of_the_first_release_opens(plain):
    old = plain.table.drop(columns=["sha256", "group", "unit", "given_label", "reviewed"])
    old.to_parquet("index/index.parquet")
    Path("index/unlabelled.parquet").unlink()
    data = Dataset.load(Path("index"))
    assert set(data.table) == set(data.unlabelled) == set(plain.table) and data.unlabelled.empty


def test_one_file_holds_verdicts_on_real_and_on_made_images():
    (file := Path("v.csv")).write_text(
        f"sha256,verdict,kind,label,file\n{A},Relabel,Real,'=Big cat,a.png\n{B},reject,real,dog,\n"
        f"{C},accept,real,,\n{D},relabel,made,dog,\n{A},accept,,,\n{A},accept,real,=big_cat,\n"
    )
    assert read_reviews([file]) == {A: "=Big cat", B: None, C: ""}
    assert read_verdicts([file]) == {D: "reject", A: "accept"}


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        (f"{A},relabel,real,", "line 2: relabel needs a class"),
        (f"{A},accept,rael,dog", "line 2: the kind is real or made"),
        (f"{A},accept,real,dog\n{A},relabel,real,cat", "line 3: this image has two verdicts"),
        (f"{A},accept,real,\n{A},reject,real,", "line 3: this image has two verdicts"),
    ],
)
def test_a_review_that_cannot_be_followed_is_refused(rows, message):
    (file := Path("v.csv")).write_text(f"sha256,verdict,kind,label\n{rows}\n")
    with pytest.raises(UserError, match=message):
        read_reviews([file])

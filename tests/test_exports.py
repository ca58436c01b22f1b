"""Label tables as other tools export them."""

import json
import shutil
from pathlib import Path

import pandas as pd
import pytest
from helpers import index, make_files, named

from riskgen.data.spreadsheet import without_formulas
from riskgen.data.verdicts import read_reviews, read_verdicts
from riskgen.errors import UserError

IDS = [f"{number:03d}" for number in range(12)]
KINDS = ["cat", "dog", "eel"] * 4


def write(name, *lines):
    Path(name).write_text("\n".join(lines), encoding="utf-8")
    return Path(name)


def by_file(dataset):
    return {Path(file).as_posix(): key for file, key in named(dataset, "file").items()}


def notes(dataset):
    return " ".join(dataset.card.notes)


@pytest.fixture
def competition():
    make_files("k", [f"{part}_images/{id_}.jpg" for part in ("train", "test") for id_ in IDS])
    write("k/test.csv", "id_code,age", *(f"{id_},3{n % 2}" for n, id_ in enumerate(IDS)))
    return {f"k/train_images/{id_}.jpg": kind for id_, kind in zip(IDS, KINDS, strict=True)}


@pytest.mark.parametrize("path", ["k", "k/train.csv"])
@pytest.mark.parametrize(
    ("header", "row"),
    [
        ("id_code,outcome", "{id},{kind}"),
        ("image_id;age;diagnosis", "{id};4{n};{kind}"),
        (",Id,Label", "{n},{id}.jpg,{kind}"),
        (",name,label", "{n},{n}.0,{kind}"),  # a spreadsheet took the ids for numbers
        ("image,cat,dog,eel", "{id},{hot}"),
        ("path,label", "/kaggle/input/pets/train_images/{id}.jpg,{kind}"),
    ],
)
def test_kaggle_tables_need_no_settings(competition, path, header, row):
    hot = ["1.0,0.0,0.0", "0.0,1.0,0.0", "0.0,0.0,1.0"]
    rows = [row.format(id=IDS[n], kind=KINDS[n], n=n, hot=hot[n % 3]) for n in range(12)]
    write("k/train.csv", header, *rows)
    data = index(Path(path))
    assert by_file(data) == competition
    assert ("test.csv has no labels" in notes(data)) == (path == "k")


def test_a_missing_training_image_is_not_replaced_by_its_namesake_in_test(competition):
    table = write("k/train.csv", "id,breed", *map(",".join, zip(IDS, KINDS, strict=True)))
    Path(first := "k/train_images/000.jpg").unlink()
    data = index(table)
    assert by_file(data) == {file: key for file, key in competition.items() if file != first}
    assert "1 files are named in the table but do not exist and are left out: 000" in notes(data)
    Path("k/train_images/005.jpg").unlink()
    with pytest.raises(UserError, match=r"(?s)2 of 12 images.*line 2: .*'000'.*line 7: .*'005'"):
        index(table)
    assert len(index(table, exclude=["000", "005"]).table) == 10


def test_ids_that_fit_two_folders_need_a_choice():
    make_files("k", [f"{size}/{id_}.png" for size in ("small", "large") for id_ in IDS])
    table = write("k/t.csv", "id,label", *map(",".join, zip(IDS, KINDS, strict=True)))
    with pytest.raises(UserError, match=r"could be k/large/000.png, k/small/000.png"):
        index(table)
    assert set(by_file(index(table, image_folder="k/small"))) == {f"k/small/{k}.png" for k in IDS}


def test_roboflow_splits_with_their_own_columns():
    make_files("r", ["train/a.jpg", "train/b.jpg", "train/c.jpg", "valid/d.jpg", "test/e.jpg"])
    header = "filename, Unlabeled, set, target"
    write("r/train/_classes.csv", header, "a.jpg, 0, 1, 0", "b.jpg, 0, 0, 1", "c.jpg, 1, 0, 0")
    write("r/valid/_classes.csv", "filename, set, target", "d.jpg, 0, 1")
    write("r/test/_classes.csv", "filename, set", "e.jpg, 1")
    data = index(Path("r"))
    assert named(data) == {
        "train/a.jpg": "set",
        "train/b.jpg": "target",
        "valid/d.jpg": "target",
        "test/e.jpg": "set",
    }
    assert data.card.counts == {"train": 2, "val": 1, "test": 1}
    assert "no label in the table and are left out: train/c.jpg" in notes(data)
    write("r/valid/_classes.csv", "filename, set, target", "d.jpg, 1, 1")
    with pytest.raises(UserError, match=r"line 2: d.jpg has several labels \(set, target\)"):
        index(Path("r"))


def test_one_hot_classes_keep_the_order_of_their_columns():
    make_files(".", ["a.png", "b.png"])
    card = index(write("t.csv", "image,yes,maybe,no", "a.png,1,0,0", "b.png,0,0,1")).card
    assert [each.key for each in card.classes] == ["yes", "maybe", "no"] and card.labels == [0, 2]


def test_a_faulty_label_is_named_by_its_line():
    make_files(".", [f"{id_}.png" for id_ in IDS])
    rows = [f"{id_},{n % 2},{1 - n % 2},seen" for n, id_ in enumerate(IDS)]
    assert len(index(write("t.csv", "id,a,b,Remarks", *rows)).table) == 12
    with pytest.raises(UserError, match="line 13: a class's column holds 0 or 1, not '#REF!'"):
        index(write("t.csv", "id,a,b,Remarks", *rows[:-1], "011,#REF!,0,"))
    with pytest.raises(UserError, match=r"line 3: .* control character"):
        index(write("t.csv", "file,label", "000.png,cat", "001.png,cat\0"))


@pytest.mark.parametrize("form", ["metadata.csv", "metadata.jsonl"])
@pytest.mark.parametrize("column", ["label", "text"])
def test_hugging_face_metadata_for_each_split(form, column):
    names = ["x/1.png", "x/2.png", "y/3.png"]
    for split in ("train", "test"):
        rows = pd.DataFrame({"file_name": names, column: [10, 2, 2]})
        (file := Path("h/data", split, form)).parent.mkdir(parents=True)
        if form.endswith("csv"):
            rows.to_csv(file, index=False)
        else:
            rows.to_json(file, orient="records", lines=True)
    make_files("h/data", [f"{split}/{name}" for split in ("train", "test") for name in names])
    data = index(Path("h/data"))
    assert data.card.counts == {"train": 3, "test": 3}
    # Captions are no labels, so there the folders are.
    expected = ["10", "2", "2"] if column == "label" else ["x", "x", "y"]
    assert [named(data)[f"test/{name}"] for name in names] == expected
    if column == "label":
        assert index(Path("h")).card.sha256 == data.card.sha256


def test_class_folders_stand_beside_a_table_that_only_repeats_them():
    make_files("d", ["cat/1.png", "dog/2.png"])
    write("d/train.csv", "file,label", "cat/1.png,1", "dog/2.png,0")
    assert named(index(Path("d"))) == {"cat/1.png": "cat", "dog/2.png": "dog"}


@pytest.mark.parametrize("form", ["json", "json-min", "csv"])
def test_label_studio(form):
    make_files("s/photos", ["my cat.jpg", "b.jpg", "c.jpg", "skipped.jpg"])
    tasks = {
        "/data/upload/3/0f3a9c1e-my%20cat.jpg": "Cat",
        "/data/local-files/?d=home/me/photos/b.jpg": "Dog",
        "https://example.org/bucket/c.jpg?token=SECRET": "Dog",
        "/data/upload/3/77aa01bc-skipped.jpg": None,
    }
    flat = [
        {"annotation_id": n, "annotator": 1, "id": n, "image": url, "lead_time": n / 3, "pet": pet}
        for n, (url, pet) in enumerate(tasks.items())
    ]
    full = [
        {
            "id": n,
            "data": {"image": url},
            "predictions": [],
            "annotations": [
                {
                    "id": n,
                    "was_cancelled": not pet,
                    "result": [
                        {
                            "type": "choices",
                            "from_name": "pet",
                            "value": {"choices": [pet or "Cat"]},
                        }
                    ],
                }
            ],
        }
        for n, (url, pet) in enumerate(tasks.items())
    ]
    if form == "csv":
        pd.DataFrame(flat).to_csv(table := Path("s/export.csv"), index=False)
    else:
        table = write("s/export.json", json.dumps(full if form == "json" else flat))
    data = index(table)
    assert named(data) == {"photos/my cat.jpg": "Cat", "photos/b.jpg": "Dog", "photos/c.jpg": "Dog"}
    assert "skipped.jpg" in notes(data) and "SECRET" not in notes(data)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"images": []}', "neither a list of records"),
        ('[{"image": "a.png"', "cannot be read as UTF-8 JSON"),
        ('[{"image": "a.png", "label": {"choices": ["a", "b"]}}]', "several labels"),
    ],
)
def test_json_that_is_no_label_table(text, message):
    make_files(".", ["a.png"])
    with pytest.raises(UserError, match=message):
        index(write("t.json", text))


def test_a_workbook_reads_as_its_csv():
    make_files("img", [f"{id_}.png" for id_ in IDS])
    rows = pd.DataFrame(
        {"id": range(12), "label": [2.0, 10.0] * 6, "split": ["train", "test", "val"] * 4}
    )
    rows.to_csv("t.csv", index=False)
    with pd.ExcelWriter("t.xlsx") as book:
        pd.DataFrame({"About": ["Spring batch"]}).to_excel(book, sheet_name="Read me")
        rows.to_excel(book, sheet_name="Labels", startrow=2, startcol=1, index=False)
    assert index(Path("t.xlsx")).table.equals(index(Path("t.csv")).table)
    with pd.ExcelWriter("t.xlsx") as book:
        rows[:6].to_excel(book, sheet_name="May")
        rows[6:].to_excel(book, sheet_name="June")
    with pytest.raises(UserError, match="sheets May, June"):
        index(Path("t.xlsx"))
    shutil.copy("t.csv", "t.xlsx")
    with pytest.raises(UserError, match=r"t\.xlsx cannot be read"):
        index(Path("t.xlsx"))


def test_verdicts_in_a_workbook():
    a, b = "a" * 64, "b" * 64
    columns = {"sha256": [a, b], "verdict": [False, "relabel"], "kind": [None, "real"]}
    pd.DataFrame(columns | {"label": [None, 3]}).to_excel(file := Path("v.xlsx"), index=False)
    assert read_verdicts([file]) == {a: "reject"} and read_reviews([file]) == {b: "3"}


def test_a_table_of_riskgens_own_paths_is_a_dataset():
    files = ["-in/a.png", "=b.png", str(Path("far/c.png").absolute())]
    make_files(".", files)
    rows = pd.DataFrame(
        {"file": files, "label": ["+A", "@b", "+A"], "split": ["train", "val", "test"]}
    )
    Path("results/s").mkdir(parents=True)
    without_formulas(rows).to_csv(table := Path("results/s/labels.csv"), index=False)
    data = index(table)
    assert named(data, "file") == dict(zip(files, rows["label"], strict=True))
    assert data.card.counts == {"train": 1, "val": 1, "test": 1}

import json
import os
import pickle
import unicodedata
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from helpers import index, make_files, named, picture
from scipy.io import savemat

from riskgen.data.images import encode_png
from riskgen.data.loader import Images
from riskgen.errors import UserError
from riskgen.steps.jobs import Needs

TENCH, GOLDFISH, TOILET_TISSUE = "n01440764", "n01443537", "n15075141"


def column(dataset, name):
    return dict(zip(dataset.table["id"], dataset.table[name], strict=True))


def test_class_folders_with_litter_and_odd_names():
    accented = unicodedata.normalize("NFD", "crème brûlée (1) & co")
    root = make_files("d", [f"{accented}/a.JPG", "hot dog/b.Png", "hot dog/album/c.jpeg"])
    make_files("d", ["hot dog/._b.png", "__MACOSX/hot dog/x.png", ".ipynb_checkpoints/y.png"])
    for name in (".DS_Store", "hot dog/Thumbs.db", "hot dog/notes.txt", "hot dog/b.png~"):
        (root / name).write_text("litter")
    assert named(index(root)) == {
        "crème brûlée (1) & co/a.JPG": "crème brûlée (1) & co",
        "hot dog/b.Png": "hot dog",
        "hot dog/album/c.jpeg": "hot dog",
    }


def test_split_folders_in_any_spelling():
    root = make_files(
        "d", ["Train/Cat/1.png", "Train/dog/1.png", "valid/cat/1.png", "TEST/dog/1.png"]
    )
    data = index(root)
    assert len(data.card.classes) == 2
    assert data.card.counts == {"train": 2, "val": 1, "test": 1}


def test_a_class_called_train_is_not_a_split():
    assert set(named(index(make_files("d", ["train/1.png", "bus/1.png"]))).values()) == {
        "train",
        "bus",
    }


@pytest.mark.parametrize("wrapper", ["", "kfold/", "pacs/images/"])
def test_pacs(wrapper):
    domains = ("art_painting", "cartoon", "sketch")
    root = make_files("d", [f"{wrapper}{d}/{c}/1.jpg" for d in domains for c in ("dog", "horse")])
    data = index(root, train_domains=["art_painting"])
    assert [category.key for category in data.card.classes] == ["dog", "horse"]
    assert set(data.rows("unseen")["domain"]) == {"cartoon", "sketch"}


def test_nico_lists_settle_split_and_class_order():
    names = [
        f"{d}/{c}/{n}.jpg"
        for d in ("dim", "rock")
        for c in ("hot air balloon", "car")
        for n in (1, 2)
    ]
    make_files("d/NICO_DG", names)
    Path("d/NICO_DG_official").mkdir()
    for name in names:
        listed = Path(
            "d/NICO_DG_official",
            f"{name[: name.index('/')]}_{'train' if '1' in name else 'test'}.txt",
        )
        with listed.open("a") as stream:
            stream.write(f"/somewhere/NICO_DG/{name} {int('car' in name)}\n")
    data = index(Path("d"))
    assert [category.key for category in data.card.classes] == ["hot air balloon", "car"]
    assert column(data, "split")["rock/hot air balloon/2.jpg"] == "test"


@pytest.mark.parametrize("hundred", [False, True])
def test_cifar_pickles(hundred):
    folder = Path("d", "cifar-100-python" if hundred else "cifar-10-batches-py")
    folder.mkdir(parents=True)
    prefix = "fine_" if hundred else ""
    names = (
        ["train", "test"] if hundred else [*(f"data_batch_{n}" for n in range(1, 6)), "test_batch"]
    )
    for seed, name in enumerate(names):
        rows = np.asarray(picture(seed, 32)).transpose(2, 0, 1).reshape(1, -1)
        (folder / name).write_bytes(pickle.dumps({"data": rows, f"{prefix}labels": [seed % 2]}, 2))
    meta = folder / ("meta" if hundred else "batches.meta")
    meta.write_bytes(pickle.dumps({f"{prefix}label_names": ["zebra", "maple_tree"]}, 2))
    data = index(Path("d"))
    test = data.rows("test")
    assert (Images(test)[[0]][0] == np.asarray(picture(len(names) - 1, 32))).all()
    assert data.card.classes[test["label"][0]].prompt == "maple tree"

    class Trap:
        def __reduce__(self):
            return os.mkdir, ("ran",)

    meta.write_bytes(pickle.dumps(Trap()))
    with pytest.raises(UserError, match="would run"):
        index(Path("d"))
    assert not Path("ran").exists()


def test_hugging_face_parquet():
    names = ["cra", *(f"c{n}" for n in range(99))]
    features = {
        "img": {"_type": "Image"},
        "fine_label": {"_type": "ClassLabel", "names": names},
        "coarse_label": {"_type": "ClassLabel", "names": ["x"]},
    }
    Path("d/cifar100").mkdir(parents=True)
    for seed, split in enumerate(["train", "test"]):
        content = [{"bytes": encode_png(np.asarray(picture(seed))), "path": None}]
        table = pa.table({"img": content, "fine_label": [seed], "coarse_label": [0]})
        table = table.replace_schema_metadata(
            {"huggingface": json.dumps({"info": {"features": features}})}
        )
        pq.write_table(table, f"d/cifar100/{split}-00000-of-00001.parquet")
    data = index(Path("d"), categories=["crab", "c0"])
    assert data.card.classes[0].prompt == "crab"
    assert (Images(data.rows("test"))[[0]][0] == np.asarray(picture(1))).all()


def test_synset_folders_keep_their_imagenet_index():
    data = index(make_files("d", [f"val/{GOLDFISH}/a.JPEG", f"val/{TOILET_TISSUE}/b.JPEG"]))
    assert data.card.labels == [1, 999]
    assert data.card.classes[1].prompt == "goldfish"


def test_imagenet_from_kaggle_joins_by_id():
    make_files("d/ILSVRC/Data/CLS-LOC/val", [f"ILSVRC2012_val_0000000{n}.JPEG" for n in (1, 2)])
    Path("d/LOC_val_solution.csv").write_text(
        f"ImageId,PredictionString\nILSVRC2012_val_00000002,{TENCH} 1 2 3 4 {TENCH} 5 6 7 8 \n"
        f"ILSVRC2012_val_00000001,{TOILET_TISSUE} 1 2 3 4 \n"
    )
    labels = column(index(Path("d")), "label")
    assert labels == {"ILSVRC2012_val_00000001.JPEG": 999, "ILSVRC2012_val_00000002.JPEG": 0}


def test_imagenet_devkit_ids_are_mapped_through_synsets():
    make_files("d/val", [f"ILSVRC2012_val_0000000{n}.JPEG" for n in (1, 2)])
    (devkit := Path("d/ILSVRC2012_devkit_t12/data")).mkdir(parents=True)
    fields = [("ILSVRC2012_ID", "O"), ("WNID", "O"), ("num_children", "O")]
    rows = np.array([(1, TOILET_TISSUE, 0), (2, GOLDFISH, 0), (1001, "n00001740", 2)], fields)
    savemat(devkit / "meta.mat", {"synsets": rows[:, None]})
    (devkit / "ILSVRC2012_validation_ground_truth.txt").write_text("2\n1\n")
    labels = column(index(Path("d")), "label")
    assert labels == {"ILSVRC2012_val_00000001.JPEG": 1, "ILSVRC2012_val_00000002.JPEG": 999}


def test_celeba_attribute():
    make_files("d/CelebAMask-HQ/CelebA-HQ-img", ["0.jpg", "1.jpg"])
    Path("d/CelebAMask-HQ/CelebAMask-HQ-attribute-anno.txt").write_text(
        "2\r\nEyeglasses Male Smiling\r\n0.jpg  -1 1 -1\r\n1.jpg  1 -1 -1\r\n"
    )
    assert column(index(Path("d"), attribute="Male"), "label") == {"0.jpg": 1, "1.jpg": 0}
    with pytest.raises(UserError, match="Did you mean 'Smiling'"):
        index(Path("d"), attribute="smile")


CLEAN = "file,label\nimg/a.png,cat\nimg/b.png,dog\nimg/c.png,cat\n"


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace(",", ";").replace("\n", "\r\n"),
        CLEAN.replace(",", "\t").replace("/", "\\"),
        "My labels, spring\n\n" + CLEAN.replace("\n", ",,\n,,,\n"),
        'Class , File Name\n cat ,"img/a.png"\ndog,img/b.png\nCat,img/c.png\ncat,img/c.png',
        CLEAN.removeprefix("file,label\n"),
        ",file,label\n0,img/a.png,cat\n1,img/b.png,dog\n2,img/c.png,cat\n",
    ],
)
def test_label_tables_as_spreadsheets_save_them(text):
    make_files("img", ["a.png", "b.png", "c.png"])
    Path("labels.csv").write_bytes(text.encode())
    assert named(index(Path("labels.csv"))) == {
        "img/a.png": "cat",
        "img/b.png": "dog",
        "img/c.png": "cat",
    }


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN + "img/z.png,cat\n", "line 5: there is no file 'img/z.png'"),
        (CLEAN.replace("dog", ""), "line 3: img/b.png has no label"),
        (CLEAN.replace("dog", "dog,big"), "line 3: too many cells"),
        ("file,label,class\nimg/a.png,1,cat\n", "label, class could each be the label"),
        ("file,split\nimg/a.png,train\n", "set `label_column`"),
        ("file,label\nimg/a.png,1\nimg/b.png,#DIV/0!\n", "line 3: img/b.png has no label"),
        ("file,label\nimg/a.png,1\nimg/b.png,2\nimg/c.png,about 2\n", "'about 2' among numbers"),
        ("file,kind,age\nimg/a.png,cat,3\n", "set `label_column`"),
    ],
)
def test_ambiguous_tables_name_the_cause(text, message):
    make_files("img", ["a.png", "b.png", "c.png"])
    Path("labels.csv").write_text(text)
    with pytest.raises(UserError, match=message):
        index(Path("labels.csv"))


def test_numbered_labels_are_ordered_as_numbers():
    make_files(".", ["a.png", "b.png", "c.png"])
    Path("labels.csv").write_text("file,label\na.png,1.0E+01\nb.png,2.0\nc.png,2\n")
    assert column(index(Path("labels.csv")), "label") == {"a.png": 1, "b.png": 0, "c.png": 0}


def test_bad_files_and_empty_classes_are_named():
    root = make_files("d", ["cat/1.png", "dog/1.png"])
    (root / "dog/2.png").write_bytes((root / "dog/1.png").read_bytes()[:90])
    with pytest.raises(UserError, match=r"dog/2\.png is not a readable image"):
        index(root)
    assert len(index(root, exclude=["dog/2.png"]).table) == 2
    (root / "bird").mkdir()
    with pytest.raises(UserError, match="no images of class 'bird'"):
        index(root, exclude=["dog/2.png"])


def test_a_picture_on_both_sides_of_a_split_is_caught():
    root = make_files("d", ["train/a/1.png", "train/a/2.png", "test/a/3.png"])
    picture(0).save(root / "test/a/copy.bmp")
    kept = column(index(root), "split")
    assert (
        "test/a/copy.bmp,test,train/a/1.png,train,identical" in Path("index/twins.csv").read_text()
    )
    assert "train/a/1.png" not in kept and kept["test/a/copy.bmp"] == "test"


@pytest.mark.parametrize("seed", range(3))
def test_splits_are_seeded_stratified_and_only_as_deep_as_needed(seed):
    sizes = dict(zip("abc", np.random.default_rng(seed).integers(10, 40, 3), strict=True))
    root = make_files("d", [f"{key}/{n}.png" for key, size in sizes.items() for n in range(size)])
    before = {file: file.stat().st_mtime_ns for file in root.rglob("*")}
    for needs, shares in [
        (Needs(training=True), {"train": 0.6, "val": 0.2, "test": 0.2}),
        (Needs(fitting=True), {"val": 0.5, "test": 0.5}),
        (Needs(), {"test": 1.0}),
    ]:
        counts = index(root, needs, seed).table.groupby(["label", "split"]).size()
        for label, size in enumerate(sizes.values()):
            assert counts[label].to_dict() == pytest.approx(
                {k: v * size for k, v in shares.items()}, abs=1
            )
    again, same, other = (
        column(index(root, Needs(fitting=True), s), "split") for s in (seed, seed, 9)
    )
    assert again == same != other
    assert before == {file: file.stat().st_mtime_ns for file in root.rglob("*")}


def test_a_folder_too_small_for_a_judge_is_all_attacked():
    root = make_files("d", [f"{key}/{n}.png" for key in "ab" for n in range(4)])
    assert index(root, Needs(fitting=True)).card.counts == {"test": 8}


def test_attacked_images_come_first_from_those_that_a_training_study_holds_out():
    root = make_files("d", [f"{key}/{n}.png" for key in "ab" for n in range(20)])
    held_out = set(index(root, Needs(training=True)).rows("test", "val")["id"])
    assert set(index(root, Needs(fitting=True)).rows("test", limit=16)["id"]) == held_out


def test_splits_under_other_names():
    root = make_files("d", [f"{s}/{s}/{c}/1.png" for s in ("seg_train", "seg_test") for c in "ab"])
    assert index(root).card.counts == {"train": 2, "test": 2}
    assert len(index(make_files("e", ["bullet train/1.png", "test tube/1.png"])).card.classes) == 2
    Path("d/labels.csv").write_text(
        "file,label,partition\nseg_train/seg_train/a/1.png,a,train\nseg_test/seg_test/a/1.png,a,eval\n"
    )
    assert index(Path("d/labels.csv")).card.counts == {"train": 1, "test": 1}


def test_albums_are_not_taken_for_classes():
    assert len(index(make_files("d", ["cat/images/1.png", "dog/images/1.png"])).card.classes) == 2
    root = make_files(
        "e", [f"{key}/{year}/1.png" for key in ("cat", "dog") for year in (2023, 2024)]
    )
    with pytest.raises(UserError, match="set `domains: false`"):
        index(root)
    assert set(named(index(root, domains=False)).values()) == {"cat", "dog"}


def test_retraining_never_falls_back_on_test_images():
    root = make_files("d", [f"{key}/{n}.png" for key in "ab" for n in range(10)])
    with pytest.raises(UserError, match="no image is left for validation"):
        index(root, Needs(training=True, validation=True), holdout={"val": 0})

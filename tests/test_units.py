"""Images that belong together: by their folders, their names or their looks."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import index, make_files, named, picture, run_study
from PIL import Image, ImageOps
from safetensors.numpy import load_file
from scipy.ndimage import gaussian_filter
from scipy.spatial.distance import cdist

from riskgen.data.candidates import WHOLE, nearest
from riskgen.data.dataset import Dataset
from riskgen.data.layouts.tags import several_tags
from riskgen.errors import UserError
from riskgen.steps.jobs import Needs

TRAINING = Needs(training=True)


def photo(seed, width=64, height=64):
    """Coloured blotches with detail at every scale, as a photograph has."""
    rng = np.random.default_rng(seed)
    layers = [
        s * gaussian_filter(rng.normal(size=(height, width, 3)), (s, s, 0)) for s in (1, 3, 8)
    ]
    return Image.fromarray(
        (rng.uniform(90, 160, 3) + 70 * sum(layers)).clip(0, 255).astype("uint8")
    )


def save(image, name):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    image.save(name, quality=90)


def units(data):
    return {frozenset(ids) for _, ids in data.table.groupby("unit")["id"] if len(ids) > 1}


def notes(data):
    return " ".join(data.card.notes)


def twins():
    return pd.read_csv("index/twins.csv", keep_default_na=False)


@pytest.mark.parametrize(
    ("form", "count"),
    [
        ("{key}/clip{unit}/{n}.png", 3),
        ("{key}/{unit:03}/{n}.png", 6),
        ("{key}/2024/take {unit}/{n}.png", 6),
        ("{key}/{word}/frame_{n}.png", 3),
        ("{key}/{word}_frame{n}.png", 6),
        ("{key}/video{unit}_{n:04}.png", 6),
        ("{key}/{word}_mp4-{n}_jpg.rf.{unit:08x}{n}.png", 6),
        ("{key}/{unit}_jpg.rf.{unit:08x}{n}.png", 6),
        ("{key}/{key}_original_{unit}.jpg_0000000{n}-1111-2222-3333-444444444444.png", 6),
        ("{key}/IMG_{unit}{change}.png", 6),
        ("{key}/{word}{change}.png", 6),
    ],
)
def test_folders_and_names_give_units_that_no_split_tears(form, count):
    changes = ["", "_flipLR", "_rot-15_aug2", " - Copy"]
    sets = {
        frozenset(
            form.format(key=key, unit=unit, n=n, word="xyz" + "abcdef"[unit], change=changes[n])
            for n in range(4)
        )
        for key in ("cat", "dog")
        for unit in range(count)
    }
    data = index(make_files("d", sorted(set().union(*sets))), TRAINING, domains=False)
    assert units(data) == sets and len(twins()) == 6 * len(sets)
    assert data.table.groupby("unit")["split"].nunique().max() == 1
    assert (data.table.groupby("label")["split"].nunique() == 3).all()
    assert not units(index(Path("d"), TRAINING, domains=False, group_column="none"))


@pytest.mark.parametrize(
    "form",
    [
        "{key}/{n}.png",
        "{key}/IMG_{n:04}.png",
        "{key}/{key} ({n}).png",
        "{key}/frame_{n}.png",
        "{key}/field_crop_{n}.png",
        "{key}/case_{n}.png",
        "{key}/clip1/{n}.png",
        "{key}/album {few}/{n}.png",
        "{key}/{kind}/{n}.png",
        "{key}/{year}/{n}.png",
        "{split}/{key}/{half}.png",
        "{split}/{key}/{key}_{split}_frame_{n}.png",
    ],
)
def test_numbers_albums_and_sub_kinds_are_no_units(form):
    names = [
        form.format(
            key=key,
            n=n,
            few=n % 3,
            kind=key + "abcdef"[n % 6],
            year=2015 + n % 6,
            split=["train", "test"][n % 2],
            half=n // 2,
        )
        for key in ("cat", "dog")
        for n in range(12)
    ]
    assert not units(index(make_files("d", names), TRAINING, domains=False))


def test_clips_are_shared_by_given_splits_unless_each_split_numbers_its_own():
    def clips(root, test_frames):
        frames = [("train", n) for n in range(3)] + [("test", n) for n in test_frames]
        names = [f"{s}/{key}/clip{c}/{n}.png" for key in "ab" for c in range(3) for s, n in frames]
        return index(make_files(root, names), domains=False).rows("test")

    assert clips("shared", [3, 4])["related"].all()
    assert not clips("apart", [0, 1])["related"].any()


def test_a_patient_is_one_unit_in_all_classes():
    names = [f"{key}/Patient_{p:02}_{key}{n}.png" for key in "xy" for p in range(5) for n in (0, 1)]
    assert sorted(map(len, units(index(make_files("d", names))))) == [4] * 5


CHANGES = [
    ImageOps.mirror,
    lambda image: image.rotate(90),
    lambda image: image.rotate(-12, Image.Resampling.BILINEAR),
    lambda image: image.crop((10, 4, 60, 54)).resize((64, 64)),
    lambda image: ImageOps.mirror(image.crop((0, 12, 52, 64))),
]


def test_altered_copies_in_train_make_their_test_images_related():
    for n in range(40):
        save(photo(n), f"d/{'test' if n < 20 else 'train'}/{'ab'[n % 2]}/{n}.png")
    for n in range(10):
        save(CHANGES[n % 5](photo(n)), f"d/train/{'ab'[n % 2]}/{100 + n}.jpg")
    shutil.copy("d/test/a/10.png", "d/train/a/110.png")
    data = index(Path("d"), TRAINING)
    numbers = [twins()[end].str.extract(r"(\d+)")[0].astype(int) for end in ("file", "twin")]
    assert sorted(zip(*numbers, strict=True)) == [(n, 100 + n) for n in range(11)]
    assert set(data.table.query("related")["id"]) == set(twins()["file"])
    assert data.card.counts == {"train": 20, "test": 20} and "11 of 20 test images" in notes(data)


def test_a_study_whose_test_images_are_all_related_keeps_its_training_images():
    sides = list(enumerate(["test", "train", "train"]))
    names = [f"{s}/{k}/{n}_jpg.rf.{c:08}.png" for k in "ab" for n in range(4) for c, s in sides]
    data = index(make_files("d", names), TRAINING)
    assert data.card.counts == {"train": 16, "test": 8} and data.rows("test")["related"].all()
    assert "will look better than it is" in notes(data)


def pan(clip, frames):
    """The first and the last of twelve frames have nothing in common."""
    wide = photo(clip, width=64 + 6 * 12)
    return [wide.crop((6 * n, 0, 6 * n + 64, 64)) for n in range(frames)]


def test_chains_of_frames_are_units_and_reach_into_the_unlabelled_folder():
    numbers, clip_of = iter(np.random.default_rng(0).permutation(1000)), {}
    for clip in range(10):
        for at, frame in enumerate(pan(clip, 12)):
            name = f"{'ab'[clip % 2]}/{next(numbers)}.jpg"
            save(frame, f"d/{name}" if at < 5 else f"inbox/{name}")
            clip_of[name] = clip
    data = index(Path("d"), TRAINING, unlabelled="inbox")
    clips = data.table.groupby(data.table["id"].map(clip_of))
    assert data.table["unit"].nunique() == 10 and clips["unit"].nunique().max() == 1
    kept = data.unlabelled["id"].str.removeprefix("inbox/").map(clip_of)
    assert len(kept) and set(kept.map(clips["split"].first())) == {"train"}
    assert data.unlabelled["unit"].equals(kept.map(clips["unit"].first()))


def test_noise_does_not_part_the_frames_of_a_calm_scene():
    rng = np.random.default_rng(0)
    for clip in range(6):
        scene = np.array(photo(clip), float)
        scene[:32] = scene[:32].mean((0, 1))  # a clear sky
        for n in range(10):
            frame = (scene + rng.normal(0, 6, (64, 64, 1))).clip(0, 255).astype("uint8")
            save(Image.fromarray(frame), f"d/{'ab'[clip % 2]}/{clip}{n}.png")
    found = units(index(Path("d")))
    assert sorted(sorted(name[2] for name in unit) for unit in found) == [
        [k] * 10 for k in "012345"
    ]


def test_an_unlabelled_image_named_after_a_held_out_unit_is_left_out():
    rows = [(f"{n}.png", "ab"[n % 2], f"P{n // 4}") for n in range(40)]
    names = [f"d/{row[0]}" for row in rows] + [f"inbox/P{p}/x.png" for p in range(11)]
    make_files(".", names)
    pd.DataFrame(rows, columns=["file", "label", "patient"]).to_csv("d/labels.csv", index=False)
    data = index(Path("d"), TRAINING, unlabelled="inbox")
    expected = {*data.rows("train")["group"], "p10"}
    assert set(data.unlabelled["id"].str.split("/").str[1].str.lower()) == expected

    names = [f"e/{s}/{k}/{k}{s}_jpg.rf.000000.png" for s in ("train", "test") for k in "ab"]
    make_files(".", names + [f"more/{name}_jpg.rf.111111.png" for name in ("atest", "btrain")])
    kept = index(Path("e"), TRAINING, unlabelled="more").unlabelled
    assert kept["id"].tolist() == ["more/btrain_jpg.rf.111111.png"]


def test_different_photos_of_plain_things_are_no_twins():
    rng, sky = np.random.default_rng(0), np.linspace(120, 200, 96)[:, None, None] + [0, 10, 40]
    for n in range(20):
        save(photo(n), f"d/{'ab'[n % 2]}/{n}.png")
    for n in range(6):
        grainy = sky + rng.normal(0, 2, (96, 96, 1))
        save(Image.fromarray(grainy.astype("uint8")), f"d/a/sky{n}.png")
    assert not units(index(Path("d")))


def test_real_copies_are_found_and_solar_cells_are_not_paired(shared_data):
    for n, file in enumerate(sorted((shared_data / "pacs/photo").glob("*/*"))):
        save(image := Image.open(file).resize((64, 64)), f"d/{'ab'[n % 2]}/{n}.png")
        save(CHANGES[n % 5](image), f"d/{'ab'[n % 2]}/{100 + n}.jpg")
    found = [{int(Path(name).stem) % 100 for name in unit} for unit in units(index(Path("d")))]
    assert len(found) >= 0.9 * (n + 1) and all(len(each) == 1 for each in found)
    for n, file in enumerate(sorted((shared_data / "solar-cells/images").iterdir())[:120]):
        save(Image.open(file), f"cells/{'ab'[n % 2]}/{n}.png")
    assert not units(index(Path("cells")))


def test_the_search_by_cells_finds_what_comparing_every_pair_does():
    rng = np.random.default_rng(0)
    vectors = rng.normal(size=(WHOLE + 500, 16)).astype(np.float32)
    vectors[:200] = vectors[-200:] + rng.normal(0, 0.02, (200, 16))
    rows = np.arange(len(vectors))
    best = nearest(vectors, rows, rows)[:400]
    assert (np.abs(best["first"] - best["second"]) == len(rows) - 200).mean() > 0.97
    found = nearest(vectors, rows[200:300], rows[300:900]).sort_values(["first", "turn"])
    exact = 300 + cdist(vectors[200:300], vectors[300:900]).argsort(1)[:, :8]
    assert (found["second"].to_numpy() == exact.ravel()).all()


def embedded(root):
    pages = root.with_name(".embeddings").glob("*/*.safetensors")
    return {(page.parent.name, bytes(key)) for page in pages for key in load_file(page)["keys"]}


def test_the_judge_finds_the_embeddings_that_the_index_made():
    from transformers import BitImageProcessor, Dinov2Config, Dinov2Model

    sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 1}
    Dinov2Model(Dinov2Config(**sizes)).save_pretrained("trunk")
    BitImageProcessor().save_pretrained("trunk")
    for n in range(24):
        save(photo(n), f"d/{'ab'[n % 2]}/{n}.png")
    save(ImageOps.mirror(photo(0)), "d/a/other.png")
    study = {
        "study": "s",
        "datasets": {"d": {"path": "d", "judge": "probe:./trunk"}},
        "classifiers": {"c": "builtin:small-cnn"},
    }
    root = run_study(study, rules=["index_data"])
    assert units(Dataset.load(root / "work/data/d")) == {frozenset(["a/0.png", "a/other.png"])}
    early = embedded(root)
    assert len(early) == 25
    shutil.rmtree(root.with_name(".embeddings"))
    # With `limit`, the index leaves the embedding to the judge.
    study["datasets"]["d"]["limit"] = {"test": 99}
    assert not embedded(run_study(study, rules=["index_data"]))
    assert early <= embedded(run_study(study, rules=["embed_real"]))


def test_a_picture_in_two_classes_is_left_out_and_listed():
    root = make_files("d", [f"{key}/{n}.png" for key in "ab" for n in range(3)])
    picture(0).save("d/b/copy.bmp")
    data = index(root)
    assert len(data.table) == 5 and "in two classes: 1" in notes(data)
    (pair,) = twins().itertuples()
    assert (pair.file, pair.label, pair.twin, pair.twin_label) == (
        "a/0.png",
        "a",
        "b/copy.bmp",
        "b",
    )
    assert named(index(root, reviews={pair.sha256: "b"}))["a/0.png"] == "b"
    with pytest.raises(UserError, match="the same picture is in two classes"):
        index(root, duplicates="stop")


def test_a_model_with_weights_needs_images_that_it_has_not_seen():
    make_files("d", [f"train/{key}/{n}.png" for key in "ab" for n in range(3)])
    model = {"model": "builtin:small-cnn", "weights": "model.pt"}

    def run(classifier, path="d", **keys):
        dataset = {"path": path, "judge": "none", **keys}
        study = {"study": "s", "datasets": {"d": dataset}, "classifiers": {"c": classifier}}
        shutil.rmtree("results", ignore_errors=True)
        return Dataset.load(run_study(study, rules=["index_data"]) / "work/data/d")

    for path in ("d", "d/train"):
        with pytest.raises(UserError, match=r"only training images.*new_to_model: true"):
            run(model, path)
    assert run(model, new_to_model=True).card.counts == {"test": 6}
    assert "test" in run("builtin:small-cnn").card.counts
    save(photo(0), "d/val/a/0.png")
    assert run(model).card.counts == {"train": 6, "test": 1}


@pytest.mark.parametrize(
    ("header", "row", "fault"),
    [
        ("file,label,patient", "{file},{label},{patient}", None),
        ("file,patient", "{file},{patient}", None),
        ("file,patient,age", "{file},{patient},4{patient}", None),
        ("file,label,patient", "{file},{blank},{patient}", r"line 2: train/a/0\.png has no label"),
        ("file,label,patient", "{file},{label},{patient},x", "too many cells"),
    ],
)
def test_a_table_beside_class_folders_is_never_dropped_in_silence(header, row, fault):
    names = [f"train/{'ab'[n % 2]}/{n}.png" for n in range(12)]
    lines = [
        row.format(file=name, label=name[6], blank=name[6] * bool(n), patient=n // 3)
        for n, name in enumerate(names)
    ]
    (make_files("d", names) / "train.csv").write_text("\n".join([header, *lines]))
    if fault:
        with pytest.raises(UserError, match=fault):
            index(Path("d"))
    else:
        data = index(Path("d"))
        assert named(data) == {name: name[6] for name in names}
        assert units(data) == {frozenset(names[at : at + 3]) for at in range(0, 12, 3)}


@pytest.mark.parametrize("separator", [" ", "\N{NO-BREAK SPACE}", ";", "|", ", ", " ; "])
def test_several_tags_in_one_cell_are_refused(separator):
    cells = ["rust", "mould", "spots", f"mould{separator}rust"]
    names = [f"{n}.png" for n in range(4)]
    make_files("d", names)
    pd.DataFrame({"image": names, "labels": cells}).to_csv("d/train.csv", index=False)
    with pytest.raises(UserError, match=r"3\.png has several labels .* multi-label"):
        index(Path("d"))


@pytest.mark.parametrize(
    ("labels", "several"),
    [
        (["ankle boot", "bag", "t shirt"], False),
        (["smiling", "not smiling"], False),
        (["dog", "hot dog", "not hot dog"], False),
        (["red shirt", "red hat", "blue shirt", "blue hat", "green shirt", "green hat"], False),
        (["orange", "juice", "orange juice", "ice cream", "apple pie"], False),
        (["tench, Tinca tinca", "crane", "crane, bird"], False),
        (["Aves;Corvus", "Aves;Pica"], False),
        (["rust", "scab;rust"], True),
        (["['a','b']", "['a']", "['b']"], True),
        (["a b", "a c", "a b c", "a b d", "a c d", "a b c d"], True),
    ],
)
def test_class_names_of_several_words_are_no_tags(labels, several):
    assert bool(several_tags(labels)) == several

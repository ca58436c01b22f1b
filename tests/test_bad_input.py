"""Input that used to be misread in silence, or to end in a traceback."""

import contextlib
import errno
import os
import resource
import shutil
import socket
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import (
    FASHION,
    RISKGEN,
    clothes_folder,
    index,
    make_files,
    named,
    riskgen,
    run_study,
    write_yaml,
)
from PIL import Image
from pydantic import BaseModel

from riskgen.data.dataset import Dataset
from riskgen.data.verdicts import read_verdicts
from riskgen.errors import UserError
from riskgen.runtime import gpus
from riskgen.study import config as keys
from riskgen.study import exhibits, experiments, training
from riskgen.study.load import read_study_file
from riskgen.study.methods import METHODS
from riskgen.workflow.status import Folder

INDEX = "results/s/work/data/d"
# Root reads and writes everything, unless it gives that right up.
AS_A_USER = (
    ["setpriv", "--bounding-set=-dac_override,-dac_read_search"] if os.geteuid() == 0 else []
)


def study(path, **changes):
    return {
        "study": "s",
        "datasets": {"d": path},
        "classifiers": {"c": "builtin:small-cnn"},
    } | changes


def refusal(*arguments, before=()):
    done = subprocess.run(
        [*before, RISKGEN, *arguments], capture_output=True, text=True, check=False
    )
    output = done.stdout + done.stderr
    assert done.returncode and "Traceback" not in output, output[-3000:]
    return output[output.rindex("riskgen: ") :]


def with_twins(sides):
    """20 pictures a class on the first side, and rescaled JPEGs of 12 of them on the second."""
    clothes_folder(Path("d", sides[0]), 20, ["bag", "coat"], size=56)
    for file in [*Path("d", sides[0]).glob("*/*.png")]:
        if int(file.stem) < 12:
            (twin := Path("d", sides[1], file.parent.name, f"{file.stem}.jpg")).parent.mkdir(
                parents=True, exist_ok=True
            )
            Image.open(file).resize((44, 44)).save(twin, quality=75)
    riskgen("run", write_yaml(study({"path": "d", "judge": "none"})), INDEX)
    table = Dataset.load(Path(INDEX)).table
    return table.assign(picture=table["id"].str.extract(r"(\w+/\d+)\.")), pd.read_csv(
        f"{INDEX}/twins.csv"
    )


def test_twins_stay_together_in_the_splits_that_riskgen_makes():
    table, pairs = with_twins(["", ""])
    assert len(table) == 64 and table["split"].nunique() == 3
    assert table.groupby("picture")["split"].nunique().max() == 1
    assert pairs["outcome"].tolist() == ["kept together"] * 24


def test_the_twin_of_a_users_test_image_is_not_trained_on():
    table, pairs = with_twins(["train", "test"])
    assert (
        table["split"].value_counts().to_dict() == {"test": 24, "train": 16}
        and table["picture"].is_unique
    )
    assert pairs["twin"].str.startswith("train/").all() and len(pairs) == 24


def test_pictures_that_are_all_much_alike_are_no_twins():
    rng = np.random.default_rng(0)
    part = rng.integers(60, 200, (24, 24, 3))
    for number in range(40):
        (file := Path("d", ["train", "test"][number % 2], "ok", f"{number}.png")).parent.mkdir(
            parents=True, exist_ok=True
        )
        Image.fromarray((part + rng.integers(-4, 5, part.shape)).astype(np.uint8)).save(file)
    assert len(index(Path("d")).table) == 40


def table_of(header, *rows):
    make_files(".", [f"{number}.png" for number in range(len(rows))])
    Path("t.csv").write_text(
        "\n".join([header, *(row.format(f"{k}.png") for k, row in enumerate(rows))])
    )
    return Path("t.csv")


@pytest.mark.parametrize("later", ["{},b,", '{},b,"5"'])
def test_an_unclosed_quote_drops_no_rows(later):
    table = table_of("file,label,note", "{},a,", '{},a,"big one', later, "{},b,")
    assert "line 3: a quotation mark is not closed" in refusal("init", table, "builtin:small-cnn")
    Path("v.csv").write_text(f'sha256,verdict,note\n{"a" * 64},yes,"hm\n{"b" * 64},no,\n')
    with pytest.raises(UserError, match="line 2: a quotation mark"):
        read_verdicts([Path("v.csv")])
    assert len(index(table_of("file,label,note", '{},a,"two\nlines"', "{},b,")).table) == 2


@pytest.mark.parametrize("minus_one", ["-1", "\N{MINUS SIGN}1", "1-"])
def test_negative_labels_sort_as_numbers(minus_one):
    dataset = index(
        table_of("file,label", *(f"{{}},{label}" for label in (10, minus_one, 2, 0, 1)))
    )
    assert [each.key for each in dataset.card.classes] == ["-1", "0", "1", "2", "10"]


def test_row_numbers_are_no_labels():
    table = table_of("id,file", "1,{}", "2,{}", "3,{}")
    assert "its column 'id' numbers the rows" in refusal("init", table, "builtin:small-cnn")
    assert set(named(index(table, label_column="id")).values()) == {"1", "2", "3"}


def test_names_keep_their_spelling():
    make_files("d", ["007/1.png", "1.10/2.png", "1.1/3.png"])
    Path("s.yaml").write_text(
        "study: 1.10\ndatasets: {d: {path: d, categories: [007, 1.10]}}\n"
        "classifiers: {c: 'builtin:small-cnn'}"
    )
    riskgen("run", "s.yaml", "results/1.10/work/data/d")
    assert set(named(Dataset.load(Path("results/1.10/work/data/d"))).values()) == {"007", "1.10"}
    assert "results/2.50/" in riskgen(
        "run", "s.yaml", "-n", "--config", "study=2.50", "results/2.50/work/data/d"
    )


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("notes: 2026-02-30", "impossible date"),
        (f"notes: {'[' * 600}{']' * 600}", "too deeply"),
        ("verdicts: ~nosuchuser/v.csv", "~nosuchuser/v.csv cannot be read"),
        ("downloads: '{a}'", "braces"),
        ("experiments: {e: {targets: c, images: 1, methods: {pgd: {steps: 1e12}}}}", "100000"),
        (
            "experiments: {e: {targets: c, retrain: {seeds: 1e9}}}",
            "equal to 100\n",
        ),
    ],
)
def test_a_fault_in_the_study_gives_one_message(line, cause):
    file = Path(write_yaml(study(FASHION)))
    file.write_text(f"{file.read_text()}{line}\n")
    assert cause in refusal("run", file)


def test_every_count_has_a_limit():
    models = {each.settings for each in METHODS.values()}
    for module in (keys, experiments, training, exhibits):
        models |= {
            each
            for each in vars(module).values()
            if isinstance(each, type) and issubclass(each, BaseModel)
        }
    counts = [
        (model, key)
        for model in models
        for key, field in model.model_fields.items()
        if ("int" in str(field.annotation).replace("Point", "")) and key != "seed"
    ]
    assert len(counts) > 60
    for model, key in counts:
        value = {"limit": {"train": 10**12}}.get(key, 10**12)
        with pytest.raises(ValueError, match=rf"(?s){key}.*less than or equal"):
            model.model_validate(
                {key: value, "model": "builtin:small-cnn"}
                if model is keys.ClassifierSpec
                else {key: value}
            )


@pytest.mark.parametrize("fault", ["loop", "own loop", "name", "tiny", "closed"])
def test_a_fault_in_the_folder_gives_one_message(fault):
    clothes_folder("d", 4, size=1 if fault == "tiny" else 28)
    Path("d/bag/album").mkdir(mode=0 if fault == "closed" else 0o755)
    if "loop" in fault:
        Path("d/bag/album/up.png").symlink_to(".." if fault == "loop" else "up.png")
    if fault == "name":
        shutil.copy("d/bag/0.png", b"d/bag/caf\xe9.png")
    cause = {"loop": "loop", "own loop": "symbolic links", "name": "not UTF-8", "tiny": "1 px"}
    message = refusal("run", write_yaml(study("d")), INDEX, before=AS_A_USER)
    assert cause.get(fault, "d/bag/album cannot be read") in message


def test_the_working_folder_as_data_leaves_out_the_results():
    clothes_folder(".", 4)
    riskgen("run", write_yaml(study(".")), INDEX)
    make_files("results/s/images/set", ["1.png"])
    assert "Nothing to be done" in riskgen("run", "study.yaml", INDEX)

    subprocess.run(["chmod", "-R", "a-w", "results"], check=True)
    done = subprocess.run(
        [*AS_A_USER, RISKGEN, "status"], capture_output=True, text=True, check=False
    )
    subprocess.run(["chmod", "-R", "u+w", "results"], check=True)
    assert "results/s: finished" in done.stdout, done.stderr


def test_a_strip_of_an_image_takes_little_memory():
    code = (
        "from PIL import Image; from riskgen.data.view import View; "
        "strip = Image.new('RGB', (20000, 1), 'red'); "
        "assert View(size=(224, 224), short_side=256)(strip)[..., 0].min() == 255"
    )
    subprocess.run(
        [sys.executable, "-c", code],
        check=True,
        env=os.environ | {"OPENBLAS_NUM_THREADS": "1"},
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_AS, (10**9, 10**9)),
    )


@pytest.mark.parametrize("framing", ["chunked", "none"])
def test_a_cut_off_download_gives_one_message_without_its_token(framing):
    whole = Path(shutil.make_archive("a", "gztar", ".", clothes_folder("photos", 20))).read_bytes()
    head = (
        b"Transfer-Encoding: chunked\r\n\r\n%x\r\n" % len(whole)
        if framing == "chunked"
        else b"\r\n"
    )

    def serve():
        with contextlib.suppress(OSError):  # once the server is closed
            while True:
                with server.accept()[0] as connection:
                    connection.recv(4096)
                    connection.sendall(b"HTTP/1.1 200 OK\r\n" + head + whole[: len(whole) // 2])

    with socket.create_server(("127.0.0.1", 0)) as server:
        threading.Thread(target=serve, daemon=True).start()
        url = f"http://127.0.0.1:{server.getsockname()[1]}/a.tar.gz"
        config = study(f"{url}?token=SECRET") | {"diagnose": False}  # so no judge is fetched
        message = refusal("run", write_yaml(config), INDEX)
    # With no framing, only unpacking shows that the end is missing.
    cause = "broke off" if framing == "chunked" else "is cut off or damaged"
    assert f"{url} {cause}" in message and "SECRET" not in message
    assert not [*Path("resources").glob("[!.]*")]


def test_no_token_or_home_folder_is_passed_on(fashion_run, monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path))
    shutil.copy(fashion_run / "classifiers/cnn/model.safetensors", "w.safetensors")
    Path("net.py").write_text("from riskgen.models.architectures import small_cnn as build")
    model = {"model": f"python:{tmp_path}/net.py:build", "weights": f"{tmp_path}/w.safetensors"}
    config = {
        "study": "s",
        "datasets": {
            "d": FASHION | {"limit": {"val": 9, "test": 30}},
            "far": "https://me:SECRET@example.org/a.zip?token=SECRET",
        },
        "classifiers": {"c": model | {"dataset": "d", "mean": [0.5] * 3, "std": [0.5] * 3}},
    }
    root = run_study(config, skip=())
    for file in [root / "report.html", root / "provenance.json", *root.glob("tables/*.*v")]:
        assert "SECRET" not in (text := file.read_text("utf-8")) and str(tmp_path) not in text
    assert "https://example.org/a.zip" in (root / "provenance.json").read_text("utf-8")


@pytest.mark.parametrize("words", [["--slurm-array-jobs", "all"], ["--slurm-array-j=attack"]])
def test_slurm_arrays_are_refused_with_the_reason(words):
    assert "mixes up the states" in riskgen(
        "run", "--executor", "slurm", *words, "-n", succeeds=False
    )
    assert not Path("results").exists()


def test_the_resize_check_yields_only_to_its_own_key():
    model = {"model": "builtin:small-cnn", "resize": 64, "train": {"steps": 1}, "min_accuracy": 0}
    config = study(FASHION | {"limit": {"train": 20, "val": 9, "test": 9}})
    with pytest.raises(UserError, match="set `check_preprocessing: false`"):
        run_study(config | {"classifiers": {"c": model}})
    meant = model | {"check_preprocessing": False}
    assert (run_study(config | {"classifiers": {"c": meant}}) / "summary.json").exists()


def test_two_inits_on_one_folder_get_two_names():
    clothes_folder("photos", 4)
    for file in ("a.yaml", "b.yaml"):
        riskgen("init", "photos", "builtin:small-cnn", "-o", file)
    assert [read_study_file(Path(file))["study"] for file in ("a.yaml", "b.yaml")] == [
        "photos",
        "photos-2",
    ]


def test_a_file_system_without_flock_is_refused(monkeypatch):
    def flock(*_):
        raise OSError(errno.ENOSYS, "Function not implemented")

    monkeypatch.setattr("fcntl.flock", flock)
    with pytest.raises(UserError, match="has no flock"):
        Folder(Path("results/s")).lock()


def test_a_gpu_has_one_lock_whatever_it_is_called(monkeypatch, tmp_path):
    Path("nvidia-smi").write_text("#!/bin/sh\nprintf 'GPU-aaaa\\nGPU-bbbb\\n'\n")
    Path("nvidia-smi").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "1")
    with gpus.one_gpu():
        os.environ["CUDA_VISIBLE_DEVICES"] = "GPU-bb,GPU-aaaa"
        with gpus.one_gpu():
            assert os.environ["CUDA_VISIBLE_DEVICES"] == "GPU-aaaa"

"""Neither `riskgen clean` nor a rerun loses a file that riskgen did not make."""

import json
import shutil
from pathlib import Path

import pytest
from helpers import FASHION, picture, run_study

from riskgen.planning.plan import make_plan
from riskgen.runtime.files import write_text
from riskgen.runtime.recommended import keep_recommended
from riskgen.study.load import load_study
from riskgen.workflow import staleness
from riskgen.workflow.cleaning import clean
from riskgen.workflow.hooks import agenda_of
from riskgen.workflow.outdated import set_aside_outdated
from riskgen.workflow.staleness import receipt_for
from riskgen.workflow.status import Folder

ROOT = Path("results/s")


def study(name):
    return {
        "study": "s",
        "datasets": {"d": FASHION | {"limit": {"train": 40, "val": 9, "test": 20}}},
        "classifiers": {name: {"model": "builtin:small-cnn", "train": {"steps": len(name)}}},
        "experiments": {"e": {"targets": name, "images": 3, "methods": ["pgd"]}},
    }


def finished(config):
    """Runs the study in this process, and leaves the records that a run leaves."""
    run_study(config)
    graph, folder = make_plan(load_study(config)).graph, Folder(ROOT)
    for output, (rule, name, _) in graph.nodes.items():
        if not output.exists():  # the report and the figures
            write_text(output, "")
        write_text(folder.log(rule, name or rule), "")
        write_text(folder.receipt(rule, name or rule), receipt_for(graph, output))
    write_text(snapshot := folder.snapshots / "x.json", json.dumps(config))
    write_text(folder.agenda, agenda_of(graph, set(), snapshot).model_dump_json())
    return graph


def as_released():
    for records in list(ROOT.rglob(".made")):
        shutil.rmtree(records)


def put(*names):
    for name in names:
        write_text(ROOT / name, name)
    return names


@pytest.mark.parametrize("recorded", [True, False], ids=["recorded", "released"])
def test_clean_removes_what_riskgen_made_and_nothing_else(recorded):
    finished(study("old"))
    old_images = set(ROOT.glob("images/*/*.png"))
    finished(study("newer"))
    if not recorded:
        as_released()
    store = (edited := old_images.pop()).parent.relative_to(ROOT)
    picture(0).save(edited)
    mine = put(
        *("retrained/mine/model.safetensors", "retrained/notes.txt", "classifiers/best.pt"),
        *("classifiers/old/notes.txt", "classifiers/.trained/mine.safetensors", "outdated/a.txt"),
        *("images/mine/a.png", f"{store}/a.png", "sources/0123456789abcdef.png", "work/data/x/y"),
        *("splits/x.parquet", "kept/a", "recommended/a/b", "../.embeddings/mine/x.safetensors"),
    )
    # Another project's results, which even have riskgen's records.
    shutil.copytree(ROOT, "other")
    (ROOT / "images/linked").symlink_to(Path("other", store).resolve())
    (ROOT / "judges").symlink_to(Path("other/classifiers").resolve())
    (ROOT / "classifiers/linked").symlink_to(Path("other/classifiers/old").resolve())
    theirs = set(Path("other").rglob("*"))

    clean(Folder(ROOT), confirmed=True)
    assert [(ROOT / name).read_text() for name in mine] == list(mine)
    assert edited.exists() and set(Path("other").rglob("*")) == theirs
    assert old_images and not any(map(Path.exists, old_images))
    assert [each.name for each in (ROOT / "classifiers/old").iterdir()] == ["notes.txt"]
    assert not (ROOT / "work/predictions/old.parquet").exists()
    assert len([*ROOT.glob("classifiers/.trained/*.safetensors")]) == 2, "the user's and the newer"
    assert (ROOT / "classifiers/newer/model.safetensors").exists()


@pytest.mark.parametrize("recorded", [True, False], ids=["recorded", "released"])
def test_a_users_files_in_a_replaced_folder_outlive_every_rerun(recorded):
    graph = finished(config := study("c"))
    if not recorded:
        as_released()
    mine = put("failures/e/mine.txt", "failures/e/bag/mine.png", "classifiers/c/notes/a.txt")
    notes = set_aside_outdated(graph, set(graph.nodes))
    assert len(notes) == 2 and "results/s/kept/failures/e" in "".join(notes)
    finished(config)
    write_text(ROOT / mine[0], "another")
    later = put("outdated/failures/e/later.txt")
    set_aside_outdated(graph, set(graph.nodes))
    finished(config)
    clean(Folder(ROOT), confirmed=True)
    kept = [file.read_text() for file in (ROOT / "kept").rglob("*") if file.is_file()]
    assert sorted(kept) == sorted([*mine, *later, "another"])
    assert not (ROOT / "outdated").exists()


def test_changed_code_redoes_the_jobs_and_keeps_images_and_weights(monkeypatch):
    def stored():
        files = [*ROOT.glob("images/*/*.png"), *ROOT.glob("*/.trained/*.safetensors")]
        return {file: file.stat().st_mtime_ns for file in files}

    def stale_rules():
        return {node.rule for k, node in graph.nodes.items() if staleness.is_stale(graph, k)}

    monkeypatch.setattr(staleness, "PACKAGE", package := Path("package"))
    monkeypatch.setattr(staleness, "code_hashes", staleness.code_hashes.__wrapped__)
    write_text(package / "a.py", "LIMIT = 1")
    graph, before = finished(config := study("c")), stored()
    (package / "a.py").rename(package / "moved.py")
    assert not stale_rules()
    write_text(package / "reporting/templates/page.html", "new")
    assert "report" in stale_rules() and "attack" not in stale_rules()
    write_text(package / "moved.py", "LIMIT = 2")
    assert stale_rules() == {node.rule for node in graph.nodes.values()}
    finished(config)
    assert not stale_rules() and stored() == before and len(before) == 4


def test_recommended_weights_keep_their_path_and_a_released_folders_are_saved():
    weights = ROOT / put("retrained/run/w.pt")[0]
    summary = {"classifiers": {"c": {"recommended": "retrained/run/w.pt"}}}
    write_text(ROOT / "summary.json", json.dumps(summary))
    (note,) = set_aside_outdated(make_plan(load_study(study("c"))).graph, set())
    (first,) = ROOT.glob("recommended/*/w.pt")
    weights.write_text("other weights")
    assert keep_recommended(weights, ROOT).read_text() == "other weights"
    assert first.read_text() == "retrained/run/w.pt" and str(first) in note

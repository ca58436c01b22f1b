"""Reviewing in report.html: no verdict is lost or misplaced, and the next run takes them in."""

import shutil
from pathlib import Path

import pandas as pd
import pytest
from browser import (
    every_figure_leads_to_its_images,
    fact,
    needs_chromium,
    press,
    rendered,
    report_job,
    saved,
    sent_alone,
    shown_files,
)
from helpers import clothes_folder, run_study, samples
from playwright.sync_api import expect

from riskgen.data.verdicts import read_verdicts

pytestmark = [needs_chromium, pytest.mark.xdist_group("verdicts")]
BAG, SNEAKER = '=手提包, "bag"', "sneaker"
STRIPES = """
import torch
def stripes(batch, models, settings):
    return torch.linspace(0, 1, 28).expand(len(batch), 3, 28, 28)
"""


def config(folder, **changes):
    judge = {"model": "builtin:judge-cnn", "train": {"steps": 120}}
    same = {"same": {"method": f"python:{folder}/same.py:stripes"}}
    return {
        "study": "s",
        "datasets": {"d": {"path": f"{folder}/d", "unlabelled": f"{folder}/new", "judge": judge}},
        "classifiers": {"cnn": {"model": "builtin:small-cnn", "train": {"steps": 30}}},
        "experiments": {
            "attack": {"targets": "cnn", "images": 12, "methods": {"pgd": {"eps": 0.2}}},
            "same": {"targets": "cnn", "per_category": 2, "methods": same},
        },
    } | changes


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Clothes in which two test sneakers are filed as bags, and one picture is there twice."""
    folder = tmp_path_factory.mktemp("verdicts")
    for file in Path(clothes_folder(folder / "all", 60)).glob("*/*"):
        number, name = int(file.stem), file.parent.name
        filed = BAG if name == "bag" or (name == SNEAKER and number in (40, 41)) else name
        place = "new" if number >= 55 else f"d/{'train' if number < 40 else 'test'}/{filed}"
        (folder / place).mkdir(parents=True, exist_ok=True)
        shutil.copy(file, folder / place / f"{name}-{number}.png")
    shutil.copy(folder / "all/trousers/1.png", folder / "d/train/trousers/again.png")
    (folder / "same.py").write_text(STRIPES)
    run_study(config(folder), folder / "results", skip=())
    return folder


@pytest.fixture
def address(folder):
    return sent_alone(folder / "results/s/report.html")


def review(page, address, view="view=test"):
    """Opens the first image without a verdict, and gives the view's files."""
    page.goto(f"{address}#images?{view}")
    files = shown_files(page)
    page.get_by_role("button", name="Review these").click()
    return files


def test_review_save_rerun_and_see_the_verdicts(folder, page):
    root = run_study(config(folder), skip=())
    page.goto(address := (root / "report.html").resolve().as_uri())
    expect(page.locator("#labels")).to_contain_text("1 pair of images")
    page.get_by_role("link", name="the labels that look wrong").click()
    planted = [f"test/{BAG}/sneaker-{number}.png" for number in (40, 41)]
    assert set(planted) <= set(shown_files(page))
    page.get_by_label("File name").fill("sneaker-4")
    first, second = shown_files(page)
    page.get_by_role("button", name="Review these").click()
    expect(fact(page, "The judge says")).to_have_text(SNEAKER)
    press(page, "s", "r", "Escape")
    new = review(page, address, "view=first-unlabelled")
    press(page, "1", "Escape")
    made = review(page, address, "set=made/attack/pgd/cnn&view=wrong")
    press(page, "a", "r", "3", "Escape")
    expect(page.locator("#saving")).to_contain_text(
        "6 verdicts not saved yet. The figures follow only after a new run"
    )
    verdicts = saved(page)
    assert verdicts["verdict"][made[:3]].tolist()[:2] == ["accept", "reject"] and len(verdicts) == 6

    run_study(config(folder, verdicts="verdicts.csv"), skip=())
    real = pd.read_csv("results/s/real_images.csv").set_index("id")
    assert (real["label_name"][first], real["split"][second]) == (SNEAKER, "rejected")
    assert real["label_name"][new[0]] == f"'{BAG}"
    assert samples(root).set_index("file")["verdict"][made[:2]].tolist() == ["accept", "reject"]
    page.goto(address)
    expect(page.locator("#summary")).to_contain_text("of 44 real test images")
    expect(page.locator("#saving")).to_be_hidden()
    page.evaluate("localStorage.clear()")
    page.reload()
    page.locator("#labels").get_by_role("link", name="3 images").click()
    assert set(shown_files(page)) == {first, second, new[0]}
    for file, text in {first: f"now {SNEAKER}", second: "rejected"}.items():
        expect(page.locator("#cards").get_by_title(file).locator(".verdict")).to_have_text(text)
    page.locator("#cards").get_by_title(second).click()
    press(page, "c", "Escape")
    again = saved(page, "again.csv")
    assert again.sort_index().equals(verdicts.drop(second).sort_index())


def test_one_key_an_image_and_undo(address, page):
    files = review(page, address, "view=test&review=open")
    label = fact(page, "Label").inner_text()
    press(page, "a", "r", "r", "u")
    expect(fact(page, "File")).to_have_text(files[2])
    other = "2" if fact(page, "Label").inner_text() != SNEAKER else "3"
    press(page, "l", other, "ArrowRight")
    page.keyboard.down("r")
    page.keyboard.down("r")  # held
    page.keyboard.up("r")
    press(page, "Control+a", "Escape")
    expect(page.locator("#matches")).to_have_text("45 images. 4 reviewed.")
    verdicts = saved(page)
    expected = {files[0]: "accept", files[1]: "reject", files[2]: "relabel", files[4]: "reject"}
    assert verdicts["verdict"].to_dict() == expected and set(verdicts["kind"]) == {"real"}
    assert verdicts["label"][files[0]].lstrip("'") == label
    page.reload()
    assert shown_files(page) == [each for each in files if each not in expected]


def test_a_double_click_gives_one_verdict_and_erases_none(address, page):
    page.goto(f"{address}#images?set=made/same/same/cnn&view=all")
    page.locator("#cards .card").first.dblclick()
    page.locator("#accept").dblclick()
    expect(page.locator("#place")).to_have_text("2 of 6")
    # The same picture again.
    expect(page.locator("#accept")).to_have_attribute("aria-pressed", "true")
    page.locator("#accept").click()
    press(page, "Escape")
    expect(page.locator("#cards .verdict")).to_have_text(["accepted"] * 6)
    saved(page)
    assert list(read_verdicts([Path("verdicts.csv")]).values()) == ["accept"]


def test_two_tabs_add_to_each_other_and_unsaved_stays_unsaved(address, page):
    second = page.context.new_page()
    files = review(page, address)
    review(second, address)
    press(page, "a", "Escape")
    press(second, "ArrowRight", "r", "Escape")
    expect(page.locator("#saving")).to_contain_text("2 verdicts not saved yet")
    page.reload()
    expect(page.locator("#saving")).to_contain_text("2 verdicts not saved yet")
    assert saved(second)["verdict"].to_dict() == {files[0]: "accept", files[1]: "reject"}
    page.reload()
    expect(page.locator("#saving")).to_contain_text("2 new verdicts saved")
    page.locator("#cards .card").first.click()
    press(page, "c", "Escape")
    expect(second.locator("#saving")).to_contain_text("1 verdict not saved yet")


def test_verdicts_stay_with_their_study_through_its_runs(folder, page):
    job = report_job(config(folder), folder / "results/s")
    files = review(page, ours := rendered(job, "ours"))
    press(page, "a", "Escape")
    saved(page)
    review(page, ours)
    press(page, "r", "Escape")
    earlier = sent_alone("ours/report.html")

    page.goto(rendered(job, "another-of-the-same-name"))
    expect(page.locator("#saving")).to_be_hidden()
    job.verdicts = [Path("verdicts.csv")]
    page.goto(rendered(job, "ours"))
    expect(page.locator("#saving")).to_contain_text("1 verdict not saved yet")
    page.goto(earlier)
    assert saved(page, "both.csv")["verdict"].to_dict() == {files[0]: "accept", files[1]: "reject"}
    # Taken out of the study's file, a verdict does not come back from the browser.
    job.verdicts = []
    page.goto(rendered(job, "ours"))
    assert saved(page, "last.csv").index.tolist() == [files[1]]


def test_a_browser_without_storage_still_saves(address, page):
    page.add_init_script("Storage.prototype.setItem = () => { throw new Error('full'); }")
    files = review(page, address)
    press(page, "r", "Escape")
    expect(page.locator("#saving")).to_contain_text("forgets verdicts when the tab closes")
    assert saved(page).index.tolist() == files[:1]


def test_two_thousand_photographs_travel_in_one_lazy_page(shared_data, page):
    scenes = {"path": str(shared_data / "scenes/labelled"), "judge": "none"}
    model = {"model": "builtin:small-cnn", "size": 32, "train": {"steps": 20}, "min_accuracy": 0}
    study = {
        "study": "scenes",
        "datasets": {"d": scenes | {"unlabelled": str(shared_data / "scenes/unlabelled")}},
        "classifiers": {"c": model},
    }
    page.goto(sent_alone(run_study(study, skip=()) / "report.html"))
    shutil.rmtree("results")
    assert Path("sent.html").stat().st_size < 12e6
    expect(page.locator("aside .card")).to_have_count(9)
    assert page.locator("img").count() < 30, "pictures are decoded only as they come into sight"

    held = page.evaluate("import('catalogue').then(({sets}) => sets[0].images.length)")
    assert held > 2000 and not every_figure_leads_to_its_images(page)["strays"]
    page.locator("select[name=view]").select_option("unlabelled")
    expect(page.locator("#cards .card")).to_have_count(48)
    page.locator("#cards .card").last.click()
    page.wait_for_function("document.querySelector('#panels img').naturalWidth === 150")
    file = fact(page, "File").inner_text()
    press(page, "a", "Escape")
    assert saved(page).index.tolist() == [file]

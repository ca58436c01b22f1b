"""What report.html says and shows, in headless Chromium with no network."""

import base64
import io
import json
import re
import shutil
import subprocess
import warnings
from itertools import repeat
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import scipy.stats
import torch
from browser import (
    every_figure_leads_to_its_images,
    fact,
    needs_chromium,
    press,
    rendered,
    report_job,
    sent_alone,
    shown_files,
)
from helpers import CPU, ODD, clothes_folder, make_files, run_study, samples, small_study
from PIL import Image
from playwright.sync_api import expect
from torch.nn.functional import adaptive_avg_pool2d
from torchcam.methods import GradCAM

from riskgen.data.dataset import Dataset
from riskgen.data.layouts.fashion import NAMES
from riskgen.evaluation.slices import SLICES, Slice
from riskgen.models.cards import ClassifierCard
from riskgen.models.classifier import Classifier
from riskgen.models.gradcam import find_layer
from riskgen.runtime.tensors import to_tensor
from riskgen.steps import jobs
from riskgen.steps.report.figures import draw_figure
from riskgen.steps.report.model_tables import judges_table
from riskgen.steps.report.page import catalogue
from riskgen.steps.report.page.words import percent

pytestmark = [needs_chromium, pytest.mark.xdist_group("report")]
SCRIPT = "</script><script>window.injected = 1</script>"


def config():
    study = small_study()
    study["classifiers"]["other"] = {"model": "builtin:small-cnn", "train": {"steps": 25}}
    study["experiments"]["generate"]["per_category"] = 3
    del study["experiments"]["generate"]["retrain"]
    brief = {"trivialaugment": False, "train": {"steps": 15}}
    methods = {
        SCRIPT: {"method": "pgd", "eps": 0.1},
        "conditions": {"conditions": ["noise", "tilt"]},
    }
    attack = {"targets": [ODD], "transfer": ["other"], "images": 24, "methods": methods}
    study["experiments"]["attack"] = attack | {"retrain": {"methods": ["conditions"], **brief}}
    return study


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    return run_study(config(), tmp_path_factory.mktemp("report"), skip=())


@pytest.fixture
def report(root, page):
    page.goto(sent_alone(root / "report.html"))
    return page


def real_test_images(root, name=ODD):
    rows = pd.read_csv(root / "real_images.csv").query("split == 'test' and classifier == @name")
    return rows.assign(wrong=rows["label_name"] != rows["prediction_name"])


def answers(page):
    block = page.locator("#summary [data-model]:visible")
    return dict(zip(*(block.locator(tag).all_inner_texts() for tag in ("dt", "dd")), strict=True))


def all_pictures_show(page):
    shown = "[...document.images]"
    page.wait_for_function(f"{shown}.every(each => each.complete)")
    return page.evaluate(f"{shown}.every(each => each.naturalWidth > 0)")


def test_the_first_screen_answers_and_the_terminal_gets_the_same(root, report):
    rows, said = real_test_images(root), answers(report)
    expect(report.locator("#summary dd:visible").nth(5)).to_be_in_viewport(ratio=1)
    good, fails, conditions, labels, better, step, fooled, _ = said.values()
    low, high = scipy.stats.binomtest(int((~rows["wrong"]).sum()), 100).proportion_ci()
    assert f"“{ODD}” gets {100 - rows['wrong'].sum():.1f}% of 100 real test images" in good
    assert f"{100 * low:.0f}% to {100 * high:.0f}%" in good
    assert f"{rows['wrong'].sum()} errors" in fails and "noise" in conditions and step
    assert re.search(r"of 100 test labels looks? wrong", labels) and "on purpose" in fooled
    summary = json.loads((root / "summary.json").read_bytes())["classifiers"][ODD]
    assert ("Keep yours" in better) == (summary["recommended"] is None)
    assert all(name in fails for name in summary["weakest"][:3])
    lines = (root / "work/findings.txt").read_text("utf-8").splitlines()
    assert " ".join(lines[:-2]) == " ".join(said.values()) and "“other” gets" in lines[-2]

    report.get_by_label("Model", exact=True).select_option("other")
    report.reload()
    assert (
        f"{real_test_images(root, 'other')['wrong'].sum()} errors"
        in answers(report)["Where does it fail?"]
    )
    assert report.evaluate("window.injected") is None


def test_the_notes_on_the_model_and_the_data_are_shown(root, page):
    job = report_job(config(), root)
    card = ClassifierCard.read(job.classifiers[ODD])
    card.notes = ["The weights under <ema> were taken."]
    job.classifiers[ODD] = Path("noted")
    card.write(Path("noted"))
    page.goto(rendered(job))
    notes = [*card.notes, *Dataset.read_card(job.models[ODD].data).notes]
    expect(page.locator("#summary .notes:visible li")).to_contain_text(notes)


def test_each_figure_opens_exactly_the_images_that_it_counts(root, report):
    errors = real_test_images(root).query("wrong")
    label, answer = errors.value_counts(["label_name", "prediction_name"]).index[0]
    of_class = errors[errors["label_name"] == label]
    heading = report.get_by_role("rowheader", name=label, exact=True)
    report.locator(".rates:visible tr", has=heading).get_by_role("link").first.click()
    assert sorted(shown_files(report)) == sorted(of_class["id"])
    report.go_back()
    column = report.locator(".matrix:visible thead th").all_inner_texts().index(answer)
    report.locator(".matrix:visible tr", has=heading).locator("th, td").nth(column).click()
    assert sorted(shown_files(report)) == sorted(of_class.query("prediction_name == @answer")["id"])
    report.go_back()

    tried = pd.read_parquet(report_job(config(), root).sweeps[0].folder / "answers.parquet")
    tried = tried.query("source_prediction == label and condition == 'noise' and severity <= 4")
    broken = set(tried.query("prediction != label")["source_id"])
    cell = report.locator(".grid:visible tr", has_text="noise").locator("td").nth(3)
    assert broken and cell.inner_text() == percent(len(broken) / tried["source_id"].nunique())
    cell.get_by_role("link").click()
    assert sorted(shown_files(report)) == sorted(broken)
    report.go_back()

    lasting = samples(root).query("method == 'riskydiff' and lasting == True")
    report.locator(".methods tr", has_text="riskydiff").locator("td").nth(3).locator("a").click()
    assert sorted(shown_files(report)) == sorted(lasting["file"])
    found = every_figure_leads_to_its_images(report)
    assert found["links"] > 100 and not found["strays"]


def test_retraining_leads_to_what_it_fixed_and_broke(root, report):
    best = json.loads((root / "summary.json").read_bytes())["classifiers"][ODD]["best_retrained"]
    for heading, changes in {"Class": best["by_class"], "Condition": best["by_condition"]}.items():
        table = report.locator("#better table:visible", has=report.get_by_text(heading, exact=True))
        shown = {
            name: own
            for name, *own in map(
                str.split, table.locator("tbody tr").all_inner_texts(), repeat("\t")
            )
        }
        assert shown and shown == {
            name: [
                *(percent(own[k] / own["images"]) for k in ("before", "after")),
                str(own["fixed"]),
                str(own["broke"]),
            ]
            for name, own in changes.items()
            if own["fixed"] or own["broke"] or heading == "Condition"
        }
    after = pd.read_parquet(root / best["run"] / "answers.parquet").set_index("id")["right"]
    errors = real_test_images(root).query("wrong")["id"]
    report.locator("#better .few a").first.click()
    assert set(shown_files(report)) == set(errors[errors.map(after)])


def test_filters_survive_back_and_reload(root, report):
    errors = real_test_images(root).query("wrong")
    answer = errors["prediction_name"].mode()[0]
    report.get_by_role("link", name="Gallery").click()
    report.get_by_label("Model's answer").select_option(label=answer)
    expected = sorted(errors.query("prediction_name == @answer")["id"])
    report.get_by_label("Review").select_option(label="not reviewed yet")
    report.reload()
    assert sorted(shown_files(report)) == expected
    expect(report.get_by_label("Review")).to_have_value("open")
    report.get_by_label("File name").press_sequentially(expected[0])
    assert set(shown_files(report)) == {each for each in expected if expected[0] in each}
    report.locator("#cards .card").first.click()
    report.reload()
    expect(fact(report, "File")).to_contain_text(expected[0])
    report.go_back()
    expect(report.locator("#viewer")).to_be_hidden()
    for _ in range(3):
        report.go_back()
    assert len(shown_files(report)) == len(errors)


def test_the_viewer_shows_an_altered_image_beside_its_source(root, report):
    def pixels(number):
        address = report.locator("#panels img").nth(number).get_attribute("src")
        return np.asarray(Image.open(io.BytesIO(base64.b64decode(address.split(",")[1]))), float)

    report.locator(".methods tr", has_text="</script>").locator("td").nth(2).locator("a").click()
    report.locator("#cards .card").last.click()
    file = fact(report, "File").inner_text()
    rows = samples(root).query("file == @file").set_index("classifier")
    for name, row in rows.iterrows():
        expect(fact(report, f"{name} says")).to_have_text(row["prediction_name"])
    row = rows.loc[ODD]
    expect(fact(report, "Label")).to_have_text(row["label_name"])
    expect(report.locator("#panels figcaption").first).to_contain_text(f"says {row['label_name']}")
    source, altered = (
        np.asarray(Image.open(root / row[k]), float) for k in ("source_file", "file")
    )
    assert np.array_equal(pixels(0), source) and np.array_equal(pixels(1), altered)
    assert np.corrcoef(pixels(2).mean(2).ravel(), (altered - source).mean(2).ravel())[0, 1] > 0.9
    expect(report.locator("#panels canvas")).to_have_count(2)
    assert report.locator("#panels img").first.bounding_box()["width"] > 200
    assert all_pictures_show(report) and report.locator("#no-heat").is_hidden()

    press(report, "Escape")
    report.get_by_role("link", name="Summary").click()
    report.locator("aside:visible .card").first.click()
    file = fact(report, "File").inner_text()
    other = real_test_images(root, "other").set_index("id")["prediction_name"][file]
    expect(fact(report, "other says")).to_have_text(other)
    assert report.locator("#panels img").bounding_box()["width"] > 350


def test_saved_grad_cam_maps_are_those_of_their_images(root):

    job = report_job(config(), root)
    maps = np.load(
        next(each for each in job.results if each.method == SCRIPT).scores / "gradcam.npz"
    )
    rows = samples(root).query("method == @SCRIPT and classifier == @ODD").set_index("sample_id")
    model, row = Classifier.load(job.classifiers[ODD], CPU), rows.loc[maps["sample_id"][5]]
    image = to_tensor(np.array(Image.open(root / row["file"]))[None], CPU.device)
    with GradCAM(model.network, find_layer(model, image)) as reference:
        (heat,) = reference(int(row["prediction"]), model(image.requires_grad_()))

    ours = adaptive_avg_pool2d(torch.tensor(maps["heat"][5:6]).float(), heat.shape[1:])
    assert len(maps["heat"]) == 24 and np.corrcoef(ours.ravel(), heat.ravel())[0, 1] > 0.85


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_it_reads_on_a_phone(report, scheme):
    report.set_viewport_size({"width": 360, "height": 740})
    report.emulate_media(color_scheme=scheme)
    report.evaluate("document.querySelectorAll('details').forEach(each => each.open = true)")
    assert report.evaluate("document.documentElement.scrollWidth") <= 360
    gain = report.locator("#better td[data-heading$='Gain']").last
    gain.scroll_into_view_if_needed()
    expect(gain).to_be_in_viewport(ratio=1)
    expect(report.locator("nav")).to_be_in_viewport(ratio=1)
    expect(gain.locator("small")).to_be_hidden()
    report.locator("#better").get_by_label("Show counts and intervals").check()
    expect(gain.locator("small")).to_contain_text(" to ")
    assert report.locator("#better .scroll").evaluate_all(
        "all => all.every(each => each.scrollWidth <= 360)"
    )

    (figure := report.locator("#scale img")).scroll_into_view_if_needed()
    report.wait_for_function("img => img.complete", arg=figure.element_handle())
    assert figure.evaluate("img => img.width >= img.naturalWidth"), "shrunk, its text is unreadable"
    styles = report.locator(
        "main :is(p, dd, dt, th, td, small, a):not(button *):visible"
    ).evaluate_all(
        "all => all.map(getComputedStyle).map(each => [each.color, parseFloat(each.fontSize)])"
    )
    paper = luminance(report.evaluate("getComputedStyle(document.body).backgroundColor"))
    assert (paper < 0.1) == (scheme == "dark") and min(size for _, size in styles) >= 12
    for ink in {luminance(colour) for colour, _ in styles}:
        assert (max(ink, paper) + 0.05) / (min(ink, paper) + 0.05) >= 4.5, "WCAG's least contrast"


def luminance(colour):
    levels = np.array(re.findall(r"\d+", colour)[:3], float) / 255
    return float(((levels + 0.055) / 1.055) ** 2.4 @ [0.2126, 0.7152, 0.0722])


def with_measure(file, measure, value):
    measures = pd.read_parquet(file)
    measures.loc[measures["measure"] == measure, "value"] = value
    measures.to_parquet(file)


@pytest.mark.parametrize(("kept", "shown"), [(0.2, "<1%"), (99.8, None)])
def test_a_bad_judge_and_a_bad_control_are_called_bad(root, page, kept, shown):
    job = report_job(config(), root)
    control = next(each for each in job.results if each.method == "unguided")
    control.measures = Path(shutil.copytree(control.measures, "control"))
    with_measure(control.measures / "measures.parquet", "agreement", kept)
    job.models[ODD].audit = Path(shutil.copy(job.models[ODD].audit, "audit.parquet"))
    with_measure("audit.parquet", "real", kept)
    page.goto(rendered(job))
    text = page.locator("#made").inner_text()
    assert re.findall(r"Only (\S+) of the control's", text) == ([shown] if shown else [])
    warning = "Trust it with care: it gets only <1% of real images right"
    assert (warning in answers(page)["Who checks?"]) == bool(shown)
    rating = page.locator("#judge tr:visible", has_text="Keeps the label of a real image")
    assert ("poor" in rating.inner_text()) == bool(shown)


def test_a_poor_rate_is_marked_in_the_judges_table(root):

    audit = Path(shutil.copy(report_job(config(), root).models[ODD].audit, "audit.parquet"))
    for measure, value in {"real": 60, "wrong_label": 1, "tiles_shuffled": 70}.items():
        with_measure(audit, measure, value)
    table = judges_table({"d": audit})
    poor = {name: row[0].poor for (_, name), row in zip(table.rows, table.entries, strict=True)}
    assert (
        poor["Keeps the label of a real image"]
        and not poor["Accepts a wrong label drawn at random"]
    )
    assert poor["Keeps the label of a destroyed image: tiles shuffled"]


def test_a_group_leads_to_its_members_and_lost_labels_are_no_breaks(root, page):
    job, members = report_job(config(), root), real_test_images(root)[:40]
    counts = dict.fromkeys(["errors", "rest_errors", "confirmed_errors"], 3)
    group = Slice(
        name="dark <b>",
        label=None,
        members=[*members["id"]],
        rest_images=60,
        confirmed_images=20,
        **counts,
    )
    job.diagnoses[ODD].groups = Path("groups.json")
    Path("groups.json").write_bytes(SLICES.dump_json([group]))
    (sweep,) = job.sweeps
    sweep.folder = Path(shutil.copytree(sweep.folder, "sweep"))
    Path("sweep/gradcam.npy").unlink()
    for file in ("sweep/survival.parquet", "sweep/breaks.parquet"):
        rows = pd.read_parquet(file)
        rows.assign(fate=rows["fate"].mask(rows["condition"] == "noise", "changed")).to_parquet(
            file
        )
    page.goto(rendered(job))

    said = answers(page)
    assert f"dark <b> ({percent(members['wrong'].mean())} wrong)" in said["Where does it fail?"]
    counted, excused = said["Under which conditions?"].split("Errors are not counted")
    assert "noise" not in counted and "noise" in excused
    broken = pd.read_parquet("sweep/breaks.parquet").query("condition == 'noise'")["label"].iloc[0]
    page.locator("#conditions select:visible").select_option(NAMES[broken])
    expect(page.locator(".grid:visible .lost")).to_have_count(5)
    page.locator("#errors article").get_by_role("link", name="40", exact=True).click()
    assert sorted(shown_files(page)) == sorted(members["id"])
    page.go_back()
    page.locator(".grid:visible .lost a").last.click()
    page.locator("#cards .card").first.click()
    expect(page.get_by_text("No Grad-CAM was saved")).to_be_visible()
    expect(page.locator("#panels img")).to_have_count(3)


def test_past_its_cap_the_page_says_how_many_it_holds(root, page, monkeypatch):
    monkeypatch.setattr(catalogue, "MOST_IMAGES", 150)
    job = report_job(config(), root)
    result = job.results[0]
    result.measures = Path(shutil.copytree(result.measures, "many"))
    records = pd.read_parquet(file := result.measures / "records.parquet")
    records = pd.concat([records] * 667)[:20_000]
    records.assign(sample_id=np.arange(20_000).astype(str)).to_parquet(file)
    page.goto(rendered(job))

    assert Path("changed/report.html").stat().st_size < 1e6
    page.locator(".methods").get_by_role("link", name="20,000").click()
    held = len(shown_files(page))
    expect(page.locator("#matches")).to_contain_text(f"holds {held} of these 20,000 images")
    assert 0 < held < 150 and not every_figure_leads_to_its_images(page)["strays"]


def test_a_thousand_classes_two_datasets_no_judge_and_no_experiment(page):
    names = [f"{split}/class {k}/{k}.png" for k in range(1000) for split in ("train", "test")]
    model = {"model": "builtin:small-cnn", "size": 8, "train": {"steps": 1}, "min_accuracy": 0}
    study = {
        "study": "wide",
        "datasets": {
            "many": {"path": str(make_files("many", names)), "judge": "none"},
            "few": {
                "path": "builtin:fashion",
                "judge": "none",
                "limit": {"train": 20, "val": 10, "test": 20},
            },
        },
        "classifiers": {name: model | {"dataset": name} for name in ("many", "few")},
    }
    page.goto(sent_alone(run_study(study, skip=()) / "report.html"))
    assert page.evaluate("document.body.scrollHeight") < 2500
    assert "not checked" in answers(page)["Are the labels right?"]
    expect(page.locator("nav a")).to_have_text(["Summary", "Errors", "Details", "Gallery"])
    expect(page.locator(".pairs:visible tbody tr")).to_have_count(12)
    page.locator("aside:visible .card").first.click()
    page.keyboard.press("l")
    page.keyboard.type("class 77")
    page.keyboard.press("Enter")
    expect(page.locator("#last")).to_contain_text("now class 77")
    press(page, "Escape")
    page.get_by_role("button", name="few").click()
    assert "of 20 real test images" in answers(page)["How good is it?"]


def test_a_papers_study_leads_with_its_tables_and_figures_keep_their_text(page):

    clothes_folder("d", 12, ["bag", "sneaker"])
    Path("d/bag").rename("d/手提包")
    rows = [{"label": "pgd", "method": "pgd"}]
    study = {
        "study": "paper",
        "datasets": {"d": {"path": "d", "judge": "none"}},
        "classifiers": {
            "c": {"model": "builtin:small-cnn", "train": {"steps": 30}, "min_accuracy": 0}
        },
        "experiments": {"e": {"targets": "c", "images": 4, "methods": ["pgd"]}},
        "tables": {"t": {"title": "Table 1", "measure": "error", "rows": rows, "columns": rows}},
        "figures": {"f": {"title": "Figure 1", "kind": "samples", "rows": rows}},
    }
    page.goto(sent_alone(run_study(study, skip=()) / "report.html"))
    expect(page.locator("main table").first).to_be_in_viewport(ratio=1)
    expect(page.locator("main h3").first).to_have_text("Table 1")
    drawing = page.get_by_alt_text("Figure 1").get_attribute("src").split(",")[1]
    assert re.search("<text[^>]*>手提包", base64.b64decode(drawing).decode())
    assert not every_figure_leads_to_its_images(page)["strays"]


def test_png_figures_draw_chinese_with_an_installed_font(root):

    if not shutil.which("fc-list") or not subprocess.check_output(["fc-list", ":lang=zh"]):
        pytest.skip("no Chinese font is installed")
    job = report_job(config(), root)
    panel = jobs.Panel(label="手提包", result=job.results[0], classifier=job.classifiers[ODD])
    figure = draw_figure(jobs.Draw(title="运动鞋", kind="scale", miniature=False, panels=[panel]))
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        figure.savefig("figure.png")
    assert not [each for each in caught if "missing from font" in str(each.message)]

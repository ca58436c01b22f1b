"""report.html in headless Chromium, with no network."""

import re
import shutil
from pathlib import Path

import pandas as pd
import pytest
from helpers import ODD, run_study, samples, small_study
from playwright.sync_api import expect, sync_playwright

from riskgen.data.verdicts import read_verdicts
from riskgen.planning.plan import make_plan
from riskgen.stages.context import run_job
from riskgen.study.config import Compute
from riskgen.study.load import load_study

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
pytestmark = [
    pytest.mark.skipif(not CHROMIUM, reason="chromium is not installed"),
    pytest.mark.xdist_group("report"),
]
SCRIPT = "</script><script>window.injected = 1</script>"


def config():
    study = small_study()
    methods = study["experiments"]["attack"]["methods"]
    methods[SCRIPT] = {"method": "pgd", "eps": 0.1}
    study["experiments"]["generate"]["per_category"] = 6
    return study


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    return run_study(config(), tmp_path_factory.mktemp("report"), skip=())


@pytest.fixture
def page():
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=CHROMIUM)
        page, troubles = browser.new_page(offline=True), []
        page.on("pageerror", troubles.append)
        page.on("requestfailed", troubles.append)
        page.on("dialog", lambda dialog: dialog.accept())
        yield page
        browser.close()
    assert not troubles


def all_pictures_show(page):
    page.wait_for_function("[...document.images].every(each => each.complete)")
    return page.evaluate("[...document.images].every(each => each.naturalWidth > 0)")


def test_the_page_says_what_the_records_say_and_travels_alone(root, page):
    page.set_viewport_size({"width": 360, "height": 740})
    page.goto(Path(shutil.copy(root / "report.html", ".")).resolve().as_uri())
    rows = samples(root).assign(wrong=lambda each: each["prediction"] != each["label"])
    errors = 100 * rows.groupby("method")["wrong"].mean()
    first = page.locator("#summary .made article").first
    lasting = 100 * rows.query("method == 'riskydiff'")["lasting"].mean()
    expect(first).to_contain_text(f"{lasting:.0f}% of 60 images from riskydiff are lasting")
    expect(first).to_contain_text(f"{ODD} gets {errors['riskydiff']:.0f}% of 60 images")
    expect(first).to_contain_text(f"against {errors['unguided']:.0f}% from its control")
    expect(page.locator("#summary article p").first).to_be_in_viewport(ratio=1)
    audit = pd.read_csv(root / "tables/judges.csv", index_col=1)["%"].filter(like="destroyed")
    shown = re.search(r"up to (\d+)% of destroyed", page.locator("#summary").inner_text())
    assert int(shown[1]) == pytest.approx(audit.str.split().str[0].astype(float).max(), abs=0.6)

    failures = rows.query("method == 'riskydiff' and wrong and judge == label")
    commonest = failures.value_counts(["label", "prediction"]).max()
    expect(page.locator("#pairs td").first).to_have_text(str(commonest))
    sizes = page.locator("#groups details").first.locator(".group p b").all_inner_texts()
    assert sum(int(size.split()[0]) for size in sizes) == len(failures)
    expect(page.locator("#attacks .compared").first.locator("img")).to_have_count(5)
    for section in ("scale", "retraining", "judge", "provenance"):
        expect(page.locator(f"#{section}")).to_be_visible()

    page.evaluate("document.querySelectorAll('details').forEach(each => each.open = true)")
    assert all_pictures_show(page) and page.evaluate("window.injected") is None
    assert page.evaluate("document.documentElement.scrollWidth") <= 360


def test_the_gallery_filters_and_saves_verdicts(root, page):
    page.goto((root / "report.html").as_uri())
    rows = samples(root).query("method == 'riskydiff'")
    page.get_by_label("Method").select_option(label=f"generate: riskydiff on {ODD}")
    expect(page.locator("#matches")).to_contain_text(f"{rows['verified'].sum()} of 132")
    page.get_by_label("Verdict").select_option(label="all")
    page.get_by_label("Category").select_option("bag")
    cards = page.locator("#cards figure")
    expect(cards.locator(".label")).to_have_text(["bag"] * 6)

    for card, verdict in [(0, "Reject"), (1, "Accept"), (2, "Accept"), (2, "Accept")]:
        cards.nth(card).get_by_role("button", name=verdict).click()
    hashes = rows.set_index("file")["sha256"]
    first, second = (hashes[cards.nth(at).locator("a").get_attribute("href")] for at in (0, 1))
    page.reload()
    with page.expect_download() as download:
        page.get_by_role("button", name="Save verdicts.csv").click()
    assert read_verdicts([download.value.path()]) == {first: "reject", second: "accept"}


@pytest.mark.parametrize(("kept", "shown"), [(0.2, "<1%"), (25, "25%"), (99.8, None)])
def test_the_page_says_when_the_control_loses_its_labels(root, page, kept, shown):
    graph = make_plan(load_study(config()), root.parent).graph
    job = graph.nodes[graph.output("report")].job
    control = next(each for each in job.results if each.method == "unguided")
    control.measures = Path(shutil.copytree(control.measures, "control"))
    measures = pd.read_parquet("control/measures.parquet")
    measures.loc[measures["measure"] == "agreement", "value"] = kept
    measures.to_parquet("control/measures.parquet")
    run_job(job, root / f"{kept}.html", Compute())

    page.goto((root / f"{kept}.html").as_uri())
    text = page.locator("#summary .made article").first.inner_text()
    assert re.findall(r"Only (\S+) of the control's", text) == ([shown] if shown else [])
    assert "most often takes" not in text and "weakest" not in text, "those come from real images"


def test_twenty_thousand_images_make_a_small_page(root, page):
    graph = make_plan(load_study(config()), root.parent).graph
    job = graph.nodes[graph.output("report")].job
    result = job.results[0]
    result.measures = Path(shutil.copytree(result.measures, "many"))
    records = pd.read_parquet("many/records.parquet")
    pd.concat([records] * 334)[:20_000].to_parquet("many/records.parquet")
    Path("many/groups.json").unlink()
    run_job(job, root / "many.html", Compute())

    assert (root / "many.html").stat().st_size < 5e6
    page.goto((root / "many.html").as_uri())
    expect(page.locator("#matches")).to_contain_text("of 20072 images")
    expect(page.locator("#cards figure")).to_have_count(36)
    page.get_by_label("Method").select_option("0")
    page.get_by_label("Verdict").select_option("correct")
    page.get_by_role("button", name="Show more").click()
    expect(page.locator("#cards figure")).to_have_count(72)
    assert page.locator("#cards img[src^='images/']").count() and all_pictures_show(page)

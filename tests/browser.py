"""What the report's tests share: headless Chromium with no network, and ways around the page."""

import shutil
from pathlib import Path

import pandas as pd
import pytest
from playwright.sync_api import expect, sync_playwright

from riskgen.planning.plan import make_plan
from riskgen.steps.context import run_job
from riskgen.study.config import Compute
from riskgen.study.load import load_study

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
needs_chromium = pytest.mark.skipif(not CHROMIUM, reason="chromium is not installed")
expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def chromium():
    with sync_playwright() as playwright:
        yield (browser := playwright.chromium.launch(executable_path=CHROMIUM))
        browser.close()


@pytest.fixture
def page(chromium):
    """In a profile of its own. A script's error or any request for another file fails the test."""
    context, troubles = chromium.new_context(offline=True), []
    context.on("weberror", lambda error: troubles.append(error.error))
    context.on("requestfailed", troubles.append)
    context.on("dialog", lambda dialog: dialog.accept())
    yield context.new_page()
    context.close()
    assert not troubles


def sent_alone(report, name="sent.html"):
    """The address of a copy that has no results folder beside it."""
    return Path(shutil.copy(report, name)).resolve().as_uri()


def report_job(config, root):
    graph = make_plan(load_study(config), root.parent).graph
    return graph.nodes[graph.output("report")].job


def rendered(job, name="changed"):
    """The address of the page for a job that a test has changed."""
    run_job(job, file := Path(name, "report.html").resolve(), Compute())
    return file.as_uri()


def shown_files(page):
    """The file of each image in the gallery."""
    expect(page.locator("#gallery")).to_be_visible()
    while page.locator("#more").is_visible():
        page.locator("#more").click()
    return page.locator("#cards .card").evaluate_all("cards => cards.map(card => card.title)")


def fact(page, heading):
    return (
        page.locator("#facts div").filter(has=page.get_by_text(heading, exact=True)).locator("dd")
    )


def press(page, *keys):
    for key in keys:
        page.keyboard.press(key)
    if keys[-1] == "Escape":
        expect(page.locator("#viewer")).to_be_hidden()


def saved(page, name="verdicts.csv"):
    """Saves the verdicts as a reader does, and reads them back by file name."""
    with page.expect_download() as download:
        page.get_by_role("button", name="Save verdicts.csv").click()
    download.value.save_as(name)
    return pd.read_csv(name, keep_default_na=False, encoding="utf-8-sig").set_index("file")


def every_figure_leads_to_its_images(page):
    """Follows each figure's link, and gives those whose gallery counts otherwise."""
    return page.evaluate(
        """() => {
        const links = [...document.querySelectorAll("main a[href^='#images?']")];
        const strays = links.filter((link) => {
            history.replaceState(null, "", link.hash);
            dispatchEvent(new PopStateEvent("popstate"));
            const said = document.getElementById("matches").textContent.replaceAll(",", "");
            const count = said.match(/(\\d+) images?\\./)[1];
            const figure = link.textContent.replaceAll(",", "").match(/^(?:See all )?(\\d+)( |$)/);
            return count !== (figure?.[1] ?? new URLSearchParams(link.hash).get("of"));
        });
        return { links: links.length, strays: strays.map((link) => link.outerHTML) };
    }"""
    )

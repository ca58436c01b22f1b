"""How soon a report can be used when it is opened away from its folder.

python benchmarks/report_page.py results/scenes/report.html
"""

import shutil
import sys
import tempfile
from pathlib import Path

import pandas as pd
from common import show
from playwright.sync_api import Browser, sync_playwright

REPEATS = 5
# Seconds from the start of loading until the first errors show, and then from a click until the
# gallery's and the viewer's pictures do.
STEPS = """async () => {
  const frame = () => new Promise(requestAnimationFrame);
  const shown = async (selector) => {
    while (!document.querySelector(selector)) await frame();
    await Promise.all([...document.querySelectorAll(selector)].map((each) => each.decode()));
    await frame();
    return performance.now() / 1000;
  };
  const opened = await shown("aside .card img");
  document.querySelector("nav a[href='#images']").click();
  const listed = await shown("#cards img");
  document.querySelector("#cards .card").click();
  const viewed = await shown("#panels img");
  return { "first screen": opened, gallery: listed - opened, viewer: viewed - listed };
}"""
IMAGES = "import('catalogue').then(({sets}) => sets.flatMap((set) => set.images).length)"


def opened(browser: Browser, file: Path) -> dict[str, float]:
    with browser.new_page(offline=True) as page:
        page.goto(file.as_uri(), wait_until="commit")
        return page.evaluate(STEPS) | {"images": page.evaluate(IMAGES)}


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, sync_playwright() as playwright:
        copy = Path(shutil.copy(sys.argv[1], folder))
        chromium = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        runs = pd.DataFrame([opened(chromium, copy) for _ in range(REPEATS)])
        title = f"{copy.stat().st_size / 1e6:.1f} MB; seconds, over {REPEATS} loads"
        show(title, runs.agg(["median", "max"]))

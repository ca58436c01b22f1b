"""Photographs the top of the demo's report for the README. Run `make demo` first."""

import shutil
from pathlib import Path

from PIL import Image
from playwright.sync_api import sync_playwright

PICTURE = Path("docs/demo-report.png")

with sync_playwright() as playwright:
    browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
    page = browser.new_page(viewport={"width": 1200, "height": 700})
    page.goto(Path("results/demo/report.html").resolve().as_uri())
    page.locator("#summary .made").first.screenshot(path=PICTURE)
Image.open(PICTURE).convert("RGB").quantize(128).save(PICTURE, optimize=True)

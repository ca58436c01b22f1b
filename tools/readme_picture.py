"""Photographs the first screen of the demo's report for the README. Run `make demo` first."""

import shutil
import sys
from pathlib import Path

from PIL import Image
from playwright.sync_api import sync_playwright

PICTURE = Path("docs/demo-report.png")
REPORT = Path(sys.argv[1] if sys.argv[1:] else "results/demo/report.html")
WIDTH, MARGIN = 1200, 16

with sync_playwright() as playwright:
    browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
    page = browser.new_page(viewport={"width": WIDTH, "height": 1000})
    page.goto(REPORT.resolve().as_uri())
    page.wait_for_function("document.querySelector('aside .card img')?.complete")
    box = page.locator(".opening").first.bounding_box()
    height = box["y"] + box["height"] + MARGIN
    page.screenshot(path=PICTURE, clip={"x": 0, "y": 0, "width": WIDTH, "height": height})
Image.open(PICTURE).convert("RGB").quantize(256, Image.Quantize.MAXCOVERAGE).save(
    PICTURE, optimize=True
)

"""Chromium, for the trace page.

`PYTHONPATH=tests python -m support.page_browser` makes docs/trace-page.png again. Shrink it with
`pngquant` before it is committed.
"""

import shutil
import tempfile
from contextlib import contextmanager
from pathlib import Path

from support import page_runs
from support.driver import ROOT, Flow
from support.standin import StandIn


@contextmanager
def chromium():
    from playwright.sync_api import sync_playwright

    names = ("chromium", "chromium-browser", "google-chrome")
    path = next(filter(None, map(shutil.which, names)), None)
    assert path, "Browser tests need Chromium on PATH."
    quiet = ["--disable-background-networking", "--disable-component-update", "--disable-gpu"]
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=quiet)


@contextmanager
def scratch_flow():
    with tempfile.TemporaryDirectory() as folder, StandIn() as api:
        yield Flow(Path(folder), api)


def take_screenshot():
    with scratch_flow() as flow:
        flow("trace", "view", page_runs.review(flow, pace=2), "-o", "run.html")
        with chromium() as browser:
            page = browser.new_page(viewport={"width": 1440, "height": 1090})
            page.goto((flow.folder / "run.html").as_uri())
            page.wait_for_selector("figure svg")
            page.screenshot(path=ROOT / "docs" / "trace-page.png")


if __name__ == "__main__":
    take_screenshot()

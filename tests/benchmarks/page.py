"""The trace page of 10,000 events: `PYTHONPATH=tests python -m benchmarks.page`.

Prints the median of five tries for each figure. Browser times run until the next frame is drawn.
"""

import statistics
import subprocess
import time

from support import page_runs
from support.driver import FLOW
from support.page_browser import chromium, scratch_flow

AFTER_A_FRAME = "new Promise(done => requestAnimationFrame(() => setTimeout(done)))"


def report(name, action, before=lambda: None):
    times = []
    for _ in range(5):
        before()
        began = time.perf_counter()
        action()
        times.append(time.perf_counter() - began)
    print(f"{name}: {1000 * statistics.median(times):.0f} ms")


def main():
    with scratch_flow() as flow:
        trace, path = flow.folder / page_runs.wide(flow, 500), flow.folder / "run.html"
        command = [*FLOW, "trace", "view", trace, "-o", path]
        report("flow trace view", lambda: subprocess.run(command, check=True, capture_output=True))
        print(f"trace: {trace.stat().st_size:,} bytes; page: {path.stat().st_size:,} bytes")
        with chromium() as browser:
            page = browser.new_page(viewport={"width": 1440, "height": 900})

            def drawn(action, *arguments):
                return lambda: (action(*arguments), page.evaluate(AFTER_A_FRAME))

            report("open", drawn(page.goto, path.as_uri()), drawn(page.goto, "about:blank"))
            page.get_by_role("button", name="Expand all").click()
            page.get_by_role("tree").focus()
            report("next row", drawn(page.keyboard.press, "ArrowDown"))
            report("search", drawn(page.fill, "#search", "row321"), drawn(page.fill, "#search", ""))


if __name__ == "__main__":
    main()

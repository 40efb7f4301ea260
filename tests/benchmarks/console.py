"""The console over 10,000 runs, in Chromium: `PYTHONPATH=tests python -m benchmarks.console`.

Each time runs from the request until the screen shows its result. "First" is on a server that has
just started; the others are the median of five.
"""

import statistics
import time
from datetime import UTC, datetime, timedelta

from support.console_browser import Tabs, Ui
from support.console_desk import start, write_desk
from support.page_browser import chromium, scratch_flow
from support.served import Served

RUNS = 10_000


def store_copies(flow, server):
    """One run in ten waits for a person."""
    kinds = [start(server, "support", text, customer="C-0") for text in ("never arrived", "Hello")]
    runs = flow.folder / ".flow" / "runs"
    traces = [(runs / run / "trace.jsonl").read_text(encoding="utf-8") for run in kinds]
    for number in range(2, RUNS):
        kind, run = int(number % 10 > 0), f"{number:012x}"
        head, _, rest = traces[kind].partition('"time":"')
        began = (datetime.now(UTC) - timedelta(minutes=number)).isoformat(timespec="microseconds")
        copy = f'{head}"time":"{began}{rest[len(began) :]}'.replace(kinds[kind], run)
        (runs / run).mkdir()
        (runs / run / "trace.jsonl").write_text(copy.replace("C-0", f"C-{number}"), "utf-8")


def seconds(page, path, shown):
    page.goto("about:blank")
    began = time.perf_counter()
    page.goto(path, wait_until="commit")
    page.wait_for_function("shown => document.querySelector(shown)", arg=shown)
    return time.perf_counter() - began


def measure(name, page):
    print(f"{name}, first list: {seconds(page, '/ui', 'tbody tr'):.2f} s")
    print(f"{name}, first totals: {seconds(page, '/ui', '.list-totals b'):.2f} s more")
    for what, path, shown in (
        ("list", "/ui", "tbody tr"),
        ("list with totals", "/ui", ".list-totals b"),
        ("search for one old run", "/ui?q=C-9876", "tbody tr"),
        ("a status that no run has", "/ui?status=failed", ".blank"),
        ("inbox of 1,000", "/ui/inbox", ".exact"),
    ):
        median = statistics.median(seconds(page, path, shown) for _ in range(5))
        print(f"{name}, {what}: {median:.2f} s")


def main():
    with scratch_flow() as flow, chromium() as browser:
        try:
            arguments, tabs = [*write_desk(flow), "--tokens", "tokens.yaml"], Tabs(browser)
            server = Served(flow, *arguments)
            store_copies(flow, server)
            server.stop()
            server = Served(flow, *arguments)
            # `/openapi.json` reads no run, so the server is still cold.
            measure("flow serve", tabs.open(f"{server.url}/openapi.json", "support-lead"))
            server.stop()
            ui = Ui(flow)
            page = tabs.open(f"{ui.url}/openapi.json")
            page.request.post("/ui/session", data={"link": ui.link.partition("=")[2]})
            measure("flow ui", page)
        finally:
            flow.close()


if __name__ == "__main__":
    main()

"""Measures `flow batch` against the stand-in API.

python tests/benchmarks/batch.py size [ROWS…]   time and memory, by default 1,000 and 10,000 rows
python tests/benchmarks/batch.py limit          a server that enforces a rate limit
python tests/benchmarks/batch.py provider [ROWS…]   two turns a row, with --provider-batch
"""

import os
import platform
import subprocess
import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

from support.batches_standin import BatchesStandIn
from support.rate_limit import RateLimit
from support.standin import StandIn, call, say, turn, use

WORKFLOW = """\
model: claude-sonnet-4-6
inputs:
  review: {type: string}
  stars: {type: integer}
prompt: "Does this review fit its {{ inputs.stars }} stars? {{ inputs.review }}"
"""
BATCH = ("batch", "w.yaml", "rows.csv", "-o", "out.jsonl", "--quiet", "--concurrency")


def prepare(folder, rows):
    Path(folder, "w.yaml").write_text(WORKFLOW)
    lines = (f"Review {n}: {'it works as described. ' * 10},{n % 5 + 1}\n" for n in range(rows))
    Path(folder, "rows.csv").write_text("review,stars\n" + "".join(lines))


def flow(folder, api, *arguments):
    """Wall seconds, CPU seconds and peak megabytes of a command that must succeed."""
    env = {name: value for name, value in os.environ.items() if not name.startswith("FLOW_")}
    env |= {"ANTHROPIC_API_KEY": "stand-in", "ANTHROPIC_BASE_URL": api.url}
    env["FLOW_BATCH_POLL_SECONDS"] = "0.1"
    command = [sys.executable, "-m", "flowengine", *arguments]
    began = time.perf_counter()
    child = subprocess.Popen(command, cwd=folder, env=env, stdout=subprocess.DEVNULL)
    _, status, used = os.wait4(child.pid, 0)
    child.returncode = os.waitstatus_to_exitcode(status)
    assert child.returncode == 0, f"flow {arguments[0]} ended with {child.returncode}"
    peak = used.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6
    return time.perf_counter() - began, used.ru_utime + used.ru_stime, peak


def size(*counts):
    print(
        "| Rows | Wall, ms a row | CPU, ms a row | Peak MB | Started again, s | `trace list`, s |"
    )
    print("|---|---|---|---|---|---|")
    for rows in map(int, counts or (1000, 10_000)):
        api = StandIn(lambda request: say("Yes, it fits. " * 20), keep_requests=False)
        with api, tempfile.TemporaryDirectory() as folder:
            prepare(folder, rows)
            wall, cpu, peak = flow(folder, api, *BATCH, "32")
            again, _, peak_again = flow(folder, api, *BATCH, "32")
            assert api.calls == rows
            listing = flow(folder, api, "trace", "list")[0]
        a_row = f"{wall / rows * 1000:.2f} | {cpu / rows * 1000:.2f}"
        print(f"| {rows:,} | {a_row} | {max(peak, peak_again):.0f} | {again:.1f} | {listing:.2f} |")


def provider(*counts):
    """Each request holds a system prompt of 8 KB."""
    lookup = f"{Path(__file__).with_name('lookup.py')}:lookup"
    agent = f"system: {'Mind it.' * 1000}\ntools: {{lookup: {{python: '{lookup}'}}}}\n"

    def answer(request):
        return say("Yes, it fits. " * 20) if turn(request) else call(use("lookup", key="k"))

    print("| Rows | Batches | CPU, ms a row | Peak MB |\n|---|---|---|---|")
    for rows in map(int, counts or (1000, 10_000)):
        with (
            BatchesStandIn(answer, keep_requests=False) as api,
            tempfile.TemporaryDirectory() as folder,
        ):
            prepare(folder, rows)
            Path(folder, "w.yaml").write_text(WORKFLOW + agent)
            _, cpu, peak = flow(folder, api, *BATCH, "8", "--provider-batch")
            assert (len(api.batched), api.calls) == (2 * rows, 0)
        print(f"| {rows:,} | {len(api.batches)} | {cpu / rows * 1000:.2f} | {peak:.0f} |")


def limit():
    rows, per_second, burst = 400, 20, 20
    best = (rows - burst) / per_second
    print(f"{rows} rows, 100 at a time; {per_second} requests a second, so {best:.0f} s at best.\n")
    print("| A 429 carries | Completed | 429s | Wall, s |\n|---|---|---|---|")
    for advice in ("retry-after", "retry-after-ms", None):
        script = RateLimit(per_second, burst, advice, delay=0.3)
        with StandIn(script, keep_requests=False) as api, tempfile.TemporaryDirectory() as folder:
            prepare(folder, rows)
            wall = flow(folder, api, *BATCH, "100")[0]
        print(f"| {advice or 'no advice'} | {script.accepted} | {script.refused} | {wall:.1f} |")


if __name__ == "__main__":
    mode = {"size": size, "limit": limit, "provider": provider}.get(
        sys.argv[1] if sys.argv[1:] else ""
    )
    if mode is None:
        sys.exit(__doc__)
    print(f"Python {platform.python_version()}, {platform.platform()}, {os.cpu_count()} cores\n")
    mode(*sys.argv[2:])

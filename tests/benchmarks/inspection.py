"""Time of the `flow trace` commands over 10,000 stored runs: the best of three.

python tests/benchmarks/inspection.py
"""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from support.driver import Flow
from support.standin import StandIn, call, say, use

RUNS = 10_000
COMMANDS = ("list", "list --status failed", "list --json", "show last", "stats")


def store_copies(flow):
    flow.api.play(call(use("mark", word="a")), say("ok"))
    run = flow.run("prompt: Go.\ntools: {mark: {python: 'kit.py:mark'}}\n")
    original = flow.folder / run["trace"]
    trace = original.read_bytes()
    for number in range(1, RUNS):
        folder = original.parents[1] / f"{number:012x}"
        folder.mkdir()
        (folder / original.name).write_bytes(
            trace.replace(run["run"].encode(), folder.name.encode())
        )


def seconds(flow, command):
    start = time.perf_counter()
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    assert flow.start("trace", *command.split(), **quiet).wait() == 0
    return time.perf_counter() - start


def main():
    with StandIn() as api, tempfile.TemporaryDirectory() as folder:
        flow = Flow(Path(folder), api)
        store_copies(flow)
        for command in COMMANDS:
            print(f"flow trace {command:22} {min(seconds(flow, command) for _ in range(3)):6.2f} s")


if __name__ == "__main__":
    main()

"""Time of `flow diff` over 50 stored runs of six turns each: the median of five.

python tests/benchmarks/diff.py
"""

import json
import statistics
import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from support.driver import Flow
from support.repository import commit
from support.standin import StandIn, call, say, use

RUNS = 50
WORKFLOW = """
    inputs: {ticket: {type: integer}}
    tools: {mark: {python: "kit.py:mark"}}
    steps:
      work: {prompt: "Handle ticket {{ inputs.ticket }}.", tools: [mark]}
      reply: {prompt: "Write to the customer: {{ steps.work.output }}"}
"""


def seconds(flow):
    start = time.perf_counter()
    found = json.loads(flow.start("diff", "w.yaml", "--json").communicate()[0])
    assert len(found["runs"]["different"]) == RUNS
    return time.perf_counter() - start


def main():
    with StandIn() as api, tempfile.TemporaryDirectory() as folder:
        flow = Flow(Path(folder), api)
        commit(flow, WORKFLOW)
        for ticket in range(RUNS):
            api.play(*(call(use("mark", word=word)) for word in "abcd"), say("ok " * 500), say("."))
            flow("run", "w.yaml", "-i", f"ticket={ticket}")
        # The slowest case: each run differs at its last call, and is replayed for the base too.
        flow.write(WORKFLOW.replace("Write to", "Answer"))
        print(f"{RUNS} runs: {statistics.median(seconds(flow) for _ in range(5)):.2f} s")


if __name__ == "__main__":
    main()

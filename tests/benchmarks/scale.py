"""Time and memory of large workflows, at a tenth of the size and at the full size.

python tests/benchmarks/scale.py
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from support.driver import Flow
from support.standin import StandIn


def chain(flow, size):
    steps = "".join(
        f"  s{n}:\n    prompt: Go on from {{{{ steps.s{n - 1}.output }}}}"
        f" and {{{{ steps.s{n // 2}.output }}}}\n"
        for n in range(1, size)
    )
    flow.write(f"steps:\n  s0: {{prompt: Begin}}\n{steps}")
    return ["validate", "w.yaml"]


def fan_out(flow, size):
    flow.write("""
        inputs: {rows: {type: array}}
        stop: {token_budget: 100000000}
        steps:
          each: {for_each: "{{ inputs.rows }}", concurrency: 32, prompt: "Row {{ item }}"}
    """)
    flow.write(json.dumps({"rows": list(range(size))}), "rows.json")
    return ["run", "w.yaml", "--inputs", "rows.json"]


def main():
    cases = [("validate, steps", chain, 2000), ("for_each, agents", fan_out, 10_000)]
    for name, prepare, full in cases:
        for size in (full // 10, full):
            with StandIn(keep_requests=False) as api, tempfile.TemporaryDirectory() as folder:
                flow = Flow(Path(folder), api)
                command, start = prepare(flow, size), time.perf_counter()
                child = flow.start(*command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
                _, status, usage = os.wait4(child.pid, 0)
                seconds = time.perf_counter() - start
            assert status == 0
            print(f"{name:17} {size:6,} {seconds:6.2f} s {usage.ru_maxrss / 1024:5.0f} MB")


if __name__ == "__main__":
    main()

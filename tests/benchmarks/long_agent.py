"""Memory, and the engine's CPU time for a turn, over 2,000 turns with results of 20 KB.

python tests/benchmarks/long_agent.py
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import psutil

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from support.driver import Flow
from support.standin import StandIn, call, say, use, words

TURNS, SPAN = 2000, 200
WORKFLOW = f"""
    prompt: Read on.
    tools: {{pad: {{python: kit.py:pad}}}}
    context: {{limit: 100000}}
    stop: {{max_turns: {TURNS + 1}, cost_budget: 10000}}
"""


def main():
    cpu = []  # of the engine, as each turn arrives

    def script(request):
        if "the summary alone" in words(request["messages"][-1]["content"]):
            return say("Read so far.")
        cpu.append(sum(psutil.Process(child.pid).cpu_times()[:2]))
        return (
            say("Done.") if len(cpu) > TURNS else call(use("pad", size=20_000, tag=str(len(cpu))))
        )

    with StandIn(script, keep_requests=False) as api, tempfile.TemporaryDirectory() as folder:
        flow = Flow(Path(folder), api)
        flow.write(WORKFLOW)
        child = flow.start("run", "w.yaml", stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        _, status, usage = os.wait4(child.pid, 0)
    assert status == 0
    print(f"{TURNS:,} turns, {api.calls - len(cpu)} summaries, {usage.ru_maxrss / 1024:.0f} MB")
    for first in (SPAN // 2, TURNS - SPAN):
        each = (cpu[first + SPAN] - cpu[first]) / SPAN
        print(f"turns {first:,} to {first + SPAN:,}: {each * 1000:.1f} ms of CPU each")


if __name__ == "__main__":
    main()

"""Time `flow run` beside its peers, as whole processes, against one stand-in API.

    python tests/benchmarks/compare.py --flow PATH/TO/flow [--peers PATH/TO/python]
        [--pi "NODE PATH/TO/pi.mjs"] [WORKLOAD ...]

--peers is the Python of an environment of its own with requirements.txt installed and its
bytecode compiled. Contenders take turns; the medians are printed, and last the ratio of
the fastest peer's wall time to flow's. Without --flow, only the peers run.
"""

import argparse
import json
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

HERE = Path(__file__).resolve().parent
sys.path.insert(0, str(HERE.parent))

from support.standin import StandIn, call, prompt, say, text, turn, use  # noqa: E402

PEERS = ["sdk", "pydantic_ai", "langgraph"]
WORKLOADS = {  # model calls an agent, agents, concurrency, seconds a reply
    "cold": (2, 1, 1, 0.0),
    "long": (200, 1, 1, 0.0),
    "wide": (3, 500, 100, 0.1),
}


def script(delay):
    def answer(request):
        turns = int(re.search(r"turns=(\d+)", prompt(request))[1])
        if turn(request) + 1 >= turns:
            return say("All records found. " * 20, delay=delay)
        return call(text("Looking it up."), use("lookup", key=f"k{turn(request)}"), delay=delay)

    return answer


def workflow(turns, agents, concurrency):
    agent = {"system": "You look records up.", "max_tokens": 1024, "stop": {"max_turns": turns}}
    top = {
        "model": "claude-sonnet-4-6",
        "tools": {"lookup": {"python": f"{HERE}/lookup.py:lookup"}},
    }
    if agents == 1:
        return {**top, **agent, "prompt": f"turns={turns}"}
    step = {**agent, "tools": ["lookup"], "prompt": f"turns={turns} agent={{{{ item }}}}"}
    fan = {"for_each": list(range(agents)), "concurrency": concurrency}
    return {**top, "steps": {"all": {**step, **fan}}}


def measure(command, workload, folder):
    turns, agents, _, delay = workload
    with StandIn(script(delay), keep_requests=False) as api, tempfile.TemporaryFile() as log:
        env = {"PATH": os.environ["PATH"], "HOME": folder, "ANTHROPIC_API_KEY": "test"}
        env["ANTHROPIC_BASE_URL"] = api.url
        start = time.perf_counter()
        child = subprocess.Popen(command, env=env, cwd=folder, stdout=log, stderr=log)
        _, status, usage = os.wait4(child.pid, 0)
        wall = time.perf_counter() - start
        if status or api.calls != turns * agents:
            log.seek(0)
            sys.exit(f"{log.read()[-2000:].decode()}\n{command[2]}: failed after {api.calls} calls")
    return wall, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", default=list(WORKLOADS))
    parser.add_argument("--flow")
    parser.add_argument("--peers")
    parser.add_argument("--pi")
    parser.add_argument("--only", nargs="+", default=["bare", *PEERS])
    parser.add_argument("--runs", type=int, default=3)
    options = parser.parse_args()
    for name in options.workloads:
        workload = WORKLOADS[name]
        with tempfile.TemporaryDirectory() as folder:
            sizes, commands = list(map(str, workload[:3])), {}
            for peer in options.only if options.peers else ():
                commands[peer] = [os.path.abspath(options.peers), HERE / "peers.py", peer, *sizes]
            if options.pi:
                commands["pi"] = [*options.pi.split(), *sizes]
            if options.flow:
                Path(folder, "bench.yaml").write_text(json.dumps(workflow(*workload[:3])))
                commands["flow"] = [os.path.abspath(options.flow), "run", "bench.yaml"]
            samples = {who: [] for who in commands}
            for _ in range(options.runs):
                for who, command in commands.items():
                    samples[who].append(measure(command, workload, folder))
        walls = {}
        for who, rows in samples.items():
            walls[who], cpu, memory = map(statistics.median, zip(*rows, strict=True))
            print(f"{name:5} {who:12} wall {walls[who]:6.2f} s  cpu {cpu:6.2f} s  {memory:4.0f} MB")
        if options.flow:
            best = min(wall for who, wall in walls.items() if who in (*PEERS, "pi"))
            print(f"{name:5} fastest peer / flow = {best / walls['flow']:.2f}", flush=True)


if __name__ == "__main__":
    main()

"""What three workloads cost under simulated prompt caching, against the least that they could.

python tests/benchmarks/bill.py [--pi "NODE PATH/TO/pi.mjs"] [WORKLOAD…]
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

from compare import script, workflow
from support.caching import CachingStandIn

INPUT_DOLLARS, OUTPUT_DOLLARS = 3e-6, 15e-6 * 20  # for a token, and for a reply
#: Model calls an agent, agents, concurrency, and the tokens of the system prompt and of the prompt.
WORKLOADS = {
    "extract": (1, 200, 20, 2000, 3000),
    "fan": (3, 50, 50, 8000, 100),
    "long": (100, 1, 1, 2000, 100),
}


def billed(command, folder, calls, **variables):
    """In dollars: as it was sent, with no cache, and at the floor."""
    with CachingStandIn(script(0.2 if calls > 100 else 0), keep_requests=False) as api:
        env = {"PATH": os.environ["PATH"], "HOME": folder, "ANTHROPIC_API_KEY": "stand-in"}
        env |= {"ANTHROPIC_BASE_URL": api.url, **variables}
        subprocess.run(command, env=env, cwd=folder, capture_output=True, check=True)
    assert api.calls == calls and not api.refused
    return [n * INPUT_DOLLARS + calls * OUTPUT_DOLLARS for n in (api.paid, api.uncached, api.floor)]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", default=list(WORKLOADS))
    parser.add_argument("--pi")
    options = parser.parse_args()
    for name in options.workloads:
        *size, system_tokens, prompt_tokens = WORKLOADS[name]
        system, document = "Mind it." * (system_tokens // 2), " It says" * (prompt_tokens // 2)
        spec, calls = workflow(*size), size[0] * size[1]
        agent = spec.get("steps", {}).get("all", spec)
        agent |= {"system": system, "prompt": agent["prompt"] + document}
        if size[0] == 1:
            del agent["tools"], spec["tools"]
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "w.yaml").write_text(json.dumps(spec))
            flow = [sys.executable, "-m", "flowengine", "run", "w.yaml"]
            paid, uncached, floor = billed(flow, folder, calls)
            line = f"{name:8} no cache ${uncached:.3f}  floor ${floor:.3f}  flow ${paid:.3f}"
            if options.pi:
                texts = {"BENCH_SYSTEM": system, "BENCH_DOCUMENT": document}
                pi = [*options.pi.split(), *map(str, size)]
                line += f"  pi ${billed(pi, folder, calls, **texts)[0]:.3f}"
        print(f"{line}  flow / floor = {paid / floor:.2f}", flush=True)


if __name__ == "__main__":
    main()

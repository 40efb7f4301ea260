"""Kill runs with SIGKILL at random moments, resume them, and check that nothing happened twice.

python tests/benchmarks/kills.py [--kills 200] [--seed 0]
"""

import argparse
import json
import random
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from support import branching
from support.driver import Flow
from support.standin import StandIn

# The pauses give a kill the chance to land just before an effect, and just after it.
SLOW_TOOL = '''
import time
from pathlib import Path

def mark(word: str) -> str:
    """Write a word to a log, slowly."""
    time.sleep(0.03)
    with open(Path(__file__).with_name("effects.log"), "a") as log:
        log.write(word + "\\n")
    time.sleep(0.03)
    return "marked"
'''


def trace_size(flow):
    return sum(path.stat().st_size for path in flow.folder.glob(".flow/runs/*/trace.jsonl"))


def drive(flow, chance, figures, kills):
    """One run, to its end."""
    command = ["run", "w.yaml"]
    while True:
        size, child = trace_size(flow), flow.start(*command, "--json", "--quiet")
        while child.poll() is None and trace_size(flow) == size:
            time.sleep(0.002)
        if figures["kills"] < kills:
            time.sleep(chance.random() * 0.5)
            child.kill()
        out, err = child.communicate()
        command = ["resume", "last"]
        if child.returncode < 0 or not out:
            assert "Traceback" not in err, err
            figures["kills"] += 1
            continue
        run = json.loads(out)
        if run["status"] == "completed":
            return run
        assert run["reason"] == "in_doubt", run
        call = run["pending"][0]
        happened = call["arguments"]["word"] in flow.effects()  # what a person would look up
        command += ["--skip" if happened else "--rerun", "--at", call["at"]]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    chance, figures, expected = random.Random(options.seed), Counter(), None
    with StandIn(branching.script(options.seed, slowest=0.15), keep_requests=False) as api:
        while figures["kills"] < options.kills:
            with tempfile.TemporaryDirectory() as folder:
                flow = Flow(Path(folder), api)
                branching.write(flow.folder)
                flow.write(SLOW_TOOL, "kit.py")
                run = drive(flow, chance, figures, options.kills if expected else 0)
                outcome = run["output"], sorted(set(flow.effects())), run["turns"]
                expected = expected or outcome
                figures["runs"] += 1
                figures["runs with another outcome"] += outcome != expected
                figures["effects"] += len(flow.effects())
                figures["repeated effects"] += len(flow.effects()) - len(outcome[1])
                figures.update(f"--{event['verdict']}" for event in flow.events(run, "decided"))
        figures["requests refused"] = len(api.refused)
    print(json.dumps(figures, indent=2))
    faults = ("runs with another outcome", "repeated effects", "requests refused")
    sys.exit(any(figures[name] for name in faults))


if __name__ == "__main__":
    main()

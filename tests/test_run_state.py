"""One status in every view, decisions while a run works, and errors without advice."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from support.driver import wait_for
from support.served import Served
from support.standin import call, say, use

TOOLS = """
    tools:
      block: {python: kit.py:block}
      mark: {python: kit.py:mark, approval: required}
"""
BESIDE_A_STEP = f"""{TOOLS}
    steps:
      hold: {{call: block, with: {{word: held}}}}
      pay: {{call: mark, with: {{word: paid}}}}
      then: {{call: mark, with: {{word: again}}, needs: [pay]}}
"""


def pending(flow):
    if not flow.effects():
        return []
    return [item["at"] for item in flow.json("trace", "show")["pending"]]


def finish(flow, process, exit=0):
    (flow.folder / "go").touch()
    out, err = process.communicate(timeout=30)
    assert process.returncode == exit, err
    return json.loads(out)


@pytest.mark.slow
def test_a_decision_is_acted_on_while_another_branch_works(flow):
    flow.write(BESIDE_A_STEP)
    running = flow.start("run", "w.yaml", "--json")
    wait_for(lambda: pending(flow) == ["pay/call1"])
    assert "flow resume" in flow("trace", "show").stdout
    assert "Nothing waits for --answer" in flow("resume", "last", "--answer", "x", exit=2).stderr
    first = flow.start("resume", "last", "--approve", "--json")
    wait_for(lambda: pending(flow) == ["then/call1"])
    second = flow.start("resume", "last", "--approve", "--json")
    wait_for(lambda: "again" in flow.effects())
    result = finish(flow, running)
    assert finish(flow, first) == finish(flow, second) == result
    assert flow.effects() == ["held", "paid", "again"]
    assert not flow.events(result, "run_resumed")
    assert flow.json("replay", "last")["output"] == result["output"] == "marked again"


def test_an_agent_goes_on_from_a_denial_while_another_item_works(flow, api):
    api.play(call(use("mark", word="paid")), say("Left unpaid"))
    flow.write(f"""{TOOLS}
    steps:
      hold: {{call: block, with: {{word: held}}}}
      each: {{for_each: [1], prompt: Pay., tools: [mark]}}
    """)
    running = flow.start("run", "w.yaml", "--json")
    wait_for(lambda: pending(flow))
    denying = flow.start("resume", "last", "--deny", "Too much", "--json")
    wait_for(lambda: api.calls == 2)
    assert finish(flow, running)["output"] == finish(flow, denying)["output"] == ["Left unpaid"]
    assert (flow.effects(), api.calls) == (["held"], 2)
    assert "Too much" in json.dumps(api.requests[1])


def test_a_decision_outlives_the_process_that_took_it(flow):
    flow.write(BESIDE_A_STEP.replace("kit.py:block", "kit.py:block, idempotent: true"))
    running = flow.start("run", "w.yaml")
    wait_for(lambda: pending(flow))
    approving = flow.start("resume", "last", "--approve", "--json")
    wait_for(lambda: pending(flow) == ["then/call1"])
    running.kill()
    assert "has died" in finish(flow, approving, exit=130)["error"]
    assert [item["at"] for item in flow.json("resume", "last", exit=4)["pending"]] == ["then/call1"]
    assert flow.effects().count("paid") == 1


@pytest.mark.slow
def test_a_queued_run_is_queued_in_every_view(flow):
    flow.write(f"{TOOLS}    steps: {{hold: {{call: block, with: {{word: held}}}}}}")
    server = Served(flow, "w.yaml", "--concurrency", 1)
    first, second = server.run("w", wait=0), server.run("w", wait=0)
    wait_for(flow.effects)
    following = flow.start("trace", "show", second["run"], "--follow")
    for run, status in ((first, "running"), (second, "queued")):
        assert server.status(run, wait=0)["status"] == status
        assert [r["run"] for r in flow.json("trace", "list", "--status", status)] == [run["run"]]
        shown = flow.json("trace", "show", run["run"])
        assert (shown["status"], shown["gaps"]) == (status, [])
        assert "flow resume" not in flow("trace", "show", run["run"]).stdout
        assert f"<title>w: {status}" in server.get(f"/runs/{run['run']}/trace").text
    (flow.folder / "go").touch()
    assert "completed  w" in following.communicate(timeout=30)[0]
    server.stop()


@pytest.mark.slow
def test_a_caller_gets_the_whole_error_and_the_operator_the_advice(flow, api):
    own = "Stalled.\nGo on with: flow resume the valve"
    flow.write(f"steps: {{check: {{fail: {json.dumps(own)}}}}}", "fails.yaml")
    flow.write("prompt: go")
    api.play(say("cut", stop_reason="max_tokens"))
    server = Served(flow, "fails.yaml", "w.yaml")
    assert server.run("fails")["error"].endswith(own)
    assert own.splitlines()[1] in flow("trace", "show").stdout
    stopped = server.run("w")
    server.stop()
    advice = f"flow resume {stopped['run']} --set max_tokens="
    assert "flow resume" not in stopped["error"] and advice.encode() not in flow.stored()
    assert advice in flow("trace", "show").stdout and advice in server.log


@pytest.mark.slow
def test_mypy_names_each_fold_that_leaves_a_new_event_out(tmp_path):
    source = shutil.copytree(Path(__file__).parents[1] / "flowengine", tmp_path / "flowengine")
    events = source / "trace" / "events.py"
    new = "class Paused(BaseEvent):\n    type = 'paused'\n\n\nEvent = Paused | ("
    events.write_text(events.read_text("utf-8").replace("Event = (", new), "utf-8")
    folds = [f"flowengine/{name}.py" for name in ("trace/state", "trace/spans", "views/tree")]
    command = [sys.executable, "-m", "mypy", "--follow-imports=silent", *folds]
    found = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stdout
    unhandled = [line for line in found.splitlines() if "assert_never" in line and "Paused" in line]
    assert sorted(line.partition(":")[0] for line in unhandled) == sorted(folds), found
